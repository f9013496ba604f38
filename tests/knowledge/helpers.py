"""Builds indexes and sample files."""

import asyncio
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

from bot.embeddings.local import LocalEmbedder
from bot.knowledge import Document
from bot.knowledge.connectors.function import FunctionSource
from bot.knowledge.indexed_document import IndexedSource
from bot.knowledge.parsers import parse_file
from bot.knowledge.retriever import KnowledgeRetriever
from bot.knowledge.sync import sync_source
from bot.sandbox import REQUESTER_USER_ID
from tests.harness import TRANSFER_TO_BILLING

OPEN_XML = "http://schemas.openxmlformats.org"
RELATIONSHIPS = f"{OPEN_XML}/officeDocument/2006/relationships"


class RecordingEmbedder(LocalEmbedder):
    def __init__(self):
        self.texts = []

    def embed_texts(self, texts):
        self.texts += texts
        return super().embed_texts(texts)


def create_document(name, content):
    parsed = parse_file(content.encode() if isinstance(content, str) else content, name)
    return Document(name, parsed.title, f"https://help.example.com/{name}", parsed.text)


async def sync_files(files, previous=None, embedder=None, on_progress=None):
    source = FunctionSource(lambda: [create_document(*item) for item in files.items()])
    return await sync_source(source, previous or {}, embedder or LocalEmbedder(), on_progress)


async def index_files(files, audiences=None, embedder=None):
    return IndexedSource((await sync_files(files, embedder=embedder)).documents.values(), audiences)


async def create_retriever(files):
    return KnowledgeRetriever([await index_files(files)], LocalEmbedder())


async def ask_billing(harness, question, user_id=REQUESTER_USER_ID):
    """Start a thread, and return the prompt from which billing answers it."""
    harness.queue_model_replies(TRANSFER_TO_BILLING, "An answer.")
    await harness.start_thread(question, user_id)
    return harness.get_prompt()


async def wait_for_passage(harness, question, text, agent_name="billing", is_expected=True):
    """Wait until every worker's search for `question` returns `text` or, without `is_expected`, none does."""
    async with asyncio.timeout(15):
        for service in harness.services:
            while True:
                retriever = service.desk.knowledge.get_retriever(agent_name)
                if bool(retriever and text in retriever.search_query(question, "members").text) == is_expected:
                    break
                await asyncio.sleep(0.02)


def create_pdf(*page_texts):
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    with PdfPages(output := BytesIO()) as pages:
        for text in page_texts:
            figure = Figure()
            figure.text(0.1, 0.5, text)
            pages.savefig(figure)
    return output.getvalue()


def create_scanned_pdf():
    from PIL import Image

    output = BytesIO()
    Image.new("L", (8, 8)).save(output, "pdf")
    return output.getvalue()


def create_docx(text):
    xml = (
        f'<w:document xmlns:w="{OPEN_XML}/wordprocessingml/2006/main">'
        f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:body></w:document>"
    )
    return _create_package("word/document.xml", xml, "wordprocessingml.document")


def create_xlsx(rows, merged_range=""):
    cells = "".join(
        f'<row r="{number}">'
        + "".join(
            f'<c r="{column}{number}" t="inlineStr"><is><t>{value}</t></is></c>'
            for column, value in zip("ABC", row, strict=False)
        )
        + "</row>"
        for number, row in enumerate(rows, 1)
    )
    namespaces = f'xmlns="{OPEN_XML}/spreadsheetml/2006/main" xmlns:r="{RELATIONSHIPS}"'
    merges = f'<mergeCells><mergeCell ref="{merged_range}"/></mergeCells>' if merged_range else ""
    workbook = f'<workbook {namespaces}><sheets><sheet name="Data" sheetId="1" r:id="r1"/></sheets></workbook>'
    sheet = f"<worksheet {namespaces}><sheetData>{cells}</sheetData>{merges}</worksheet>"
    return _create_package("xl/workbook.xml", workbook, "spreadsheetml.sheet", ("worksheet", sheet))


def create_pptx(text, attributes=""):
    namespaces = (
        f'xmlns:p="{OPEN_XML}/presentationml/2006/main" xmlns:a="{OPEN_XML}/drawingml/2006/main" '
        f'xmlns:r="{RELATIONSHIPS}"'
    )
    deck = f'<p:presentation {namespaces}><p:sldIdLst><p:sldId id="256" r:id="r1"/></p:sldIdLst></p:presentation>'
    slide = (
        f"<p:sld {namespaces} {attributes}>"
        f"<p:cSld><p:spTree><p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody>"
        "</p:sp></p:spTree></p:cSld></p:sld>"
    )
    return _create_package("ppt/presentation.xml", deck, "presentationml.presentation", ("slide", slide))


def _create_package(main_path, main_xml, media_subtype, child=None):
    def format_relationship(kind, target):
        return (
            f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships">'
            f'<Relationship Id="r1" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/></Relationships>'
        )

    output = BytesIO()
    with ZipFile(output, "w", ZIP_DEFLATED) as archive:
        archive.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{OPEN_XML}/package/2006/content-types"><Override PartName="/{main_path}" '
            f'ContentType="application/vnd.openxmlformats-officedocument.{media_subtype}.main+xml"/></Types>',
        )
        archive.writestr("_rels/.rels", format_relationship("officeDocument", main_path))
        archive.writestr(main_path, main_xml)
        if child:
            directory, name = main_path.split("/")
            archive.writestr(f"{directory}/_rels/{name}.rels", format_relationship(child[0], "child.xml"))
            archive.writestr(f"{directory}/child.xml", child[1])
    return output.getvalue()
