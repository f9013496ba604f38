"""Measures evidence coverage, prompt cost and search latency: python bench/retrieval.py DATA_DIRECTORY

DATA_DIRECTORY holds doc2dial-pages.jsonl and doc2dial-conversations.jsonl. One agent gets all pages, and each
conversation is replayed with its recorded replies. A turn is covered if the evidence spans in its prompt, outside the
agent's replies, make up 80% of the evidence's length. Cost is the mean number of characters that a turn adds.
"""

import argparse
import asyncio
import json
import random
import re
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import mean, median, quantiles

import numpy as np

from bot.desk import Requester
from bot.desk.build import build_desk
from bot.desk.file import DeskFile
from bot.embeddings.embedder import NullEmbedder
from bot.embeddings.local import LocalEmbedder
from bot.embeddings.message_cache import CachingEmbedder
from bot.knowledge import Document
from bot.knowledge.connectors.function import FunctionSource
from bot.knowledge.indexed_document import IndexedSource
from bot.knowledge.parsers import parse_file
from bot.knowledge.passage_index import PassageIndex
from bot.knowledge.prompt import format_label, format_passage
from bot.knowledge.results import ConversationMessage
from bot.knowledge.retriever import KnowledgeRetriever
from bot.knowledge.sync import sync_source
from bot.knowledge.terms import extract_terms
from handoff import Reply, run
from handoff.openai.conversion import format_message_text

TUNING_SITE = "dmv"
BASELINE_BUDGET = 2_700
LATENCY_PASSAGE_COUNT = 10_000
MERGED_PAGE_COUNT = 4
EMBEDDER = LocalEmbedder()


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def normalize_text(text):
    return re.sub(r"[\W_]+", "", text.lower())


def index_pages(pages, embedder=EMBEDDER):
    def list_documents():
        for page in pages:
            parsed = parse_file(page["markdown"].encode(), page["path"])
            yield Document(page["path"], parsed.title, "", parsed.text)

    return list(asyncio.run(sync_source(FunctionSource(list_documents), {}, embedder)).documents.values())


def merge_documents(documents):
    """Concatenate every MERGED_PAGE_COUNT documents, to simulate a site with long pages on several subjects."""
    groups = [documents[start : start + MERGED_PAGE_COUNT] for start in range(0, len(documents), MERGED_PAGE_COUNT)]
    return [
        replace(
            group[0],
            passages=tuple(passage for document in group for passage in document.passages),
            vectors=np.concatenate([document.vectors for document in group]),
        )
        for group in groups
    ]


def create_search(documents):
    retriever = KnowledgeRetriever([IndexedSource(documents)], CachingEmbedder(EMBEDDER))
    return lambda messages, prompt_texts: retriever.search_conversation(messages, "members", prompt_texts).text


def create_baselines(documents):
    """Each baseline ranks by the last message alone, and fills BASELINE_BUDGET with passages that are new."""
    index = PassageIndex([IndexedSource(documents)], EMBEDDER.model_id)
    blocks = [format_label(passage.document_id, passage.title) + format_passage(passage) for passage in index.passages]

    def score_bm25(text):
        return index.passage_terms.compute_scores(extract_terms(text))

    def score_vectors(text):
        return index.vectors @ EMBEDDER.embed_texts([text])[0]

    def score_fusion(text):
        return sum(1 / (60 + np.argsort(np.argsort(-score(text)))) for score in (score_bm25, score_vectors))

    def create_baseline(score):
        def search(messages, prompt_texts):
            prompt, text = "".join(prompt_texts), ""
            for row in np.argsort(-score(messages[-1].text)):
                if blocks[row] not in prompt:
                    if len(text) + len(blocks[row]) > BASELINE_BUDGET:
                        break
                    text += blocks[row]
            return text

        return search

    scorers = {"BM25": score_bm25, "MiniLM": score_vectors, "Reciprocal rank fusion": score_fusion}
    return {f"{name}, last message": create_baseline(score) for name, score in scorers.items()}


def is_turn_covered(turn, normalized_prompt):
    spans = [normalize_text(span) for span in turn["evidence"]]
    return sum(len(span) for span in spans if span in normalized_prompt) >= 0.8 * sum(map(len, spans))


class RecordedModel:
    """Replies with `reply_text`, and keeps the latest request."""

    reply_text = request = None

    async def step(self, request):
        self.request = request
        return Reply(text=self.reply_text)


def build_benchmark_desk(pages, model):
    config = {
        "model": "recorded",
        "channels": {"support": "#support", "dashboard": "#dashboard"},
        "start": "help",
        "agents": {"help": {"instructions": "Help.", "knowledge": "pages"}},
    }
    with tempfile.TemporaryDirectory() as directory:
        for page in pages:
            path = Path(directory, "pages", page["path"])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(page["markdown"], encoding="utf-8")
        Path(directory, "desk.yml").write_text(json.dumps(config))
        desk = build_desk(DeskFile(Path(directory)), lambda _: model)
    desk.team.start.output_guards = []  # Some recorded replies promise a person, which would end the replay.
    return desk


async def replay_through_desk(desk, model, conversations):
    """Score the messages that the model is sent. Also count the prompts that do not extend the previous one."""
    results, rewritten_count = defaultdict(list), 0
    for conversation in conversations:
        state, previous_prompt = None, ""
        for turn in conversation["turns"]:
            model.reply_text = turn["agent"].strip() or "(no reply)"
            user = Requester(id="U1", name="Ada Lovelace", audience="members")
            state = (await run(desk.team, turn["user"], state=state, context=user)).state
            messages = model.request.messages
            prompt = "".join(map(format_message_text, messages))
            evidence_text = "".join(message.text for message in messages if message.role != "assistant")
            is_extension = prompt.startswith(previous_prompt)
            cost = len(prompt) - len(previous_prompt) * is_extension
            results[conversation["page"].startswith(TUNING_SITE)].append(
                (is_turn_covered(turn, normalize_text(evidence_text)), cost)
            )
            rewritten_count += not is_extension
            previous_prompt = prompt
    print_row("Switchboard, through a desk's prompts", results)
    print(f"\nPrompts that do not extend the previous one: {rewritten_count}")


def replay_turns(search, turns):
    """Yield (is_covered, cost, search_seconds) for each turn. Cost includes the message and the previous reply."""
    messages, prompt_texts, prompt, previous_reply = [], [], "", ""
    for turn in turns:
        messages.append(ConversationMessage(turn["user"]))
        start = time.process_time()
        text = search(messages, prompt_texts)
        elapsed_seconds = time.process_time() - start
        prompt_texts.append(text)
        prompt += normalize_text(turn["user"] + text)
        yield is_turn_covered(turn, prompt), len(previous_reply) + len(turn["user"]) + len(text), elapsed_seconds
        previous_reply = turn["agent"]
        messages.append(ConversationMessage(previous_reply, is_reply=True))


def print_coverage(name, search, conversations, changes_topic=False, turn_limit=None):
    """With `changes_topic`, each conversation follows one about another page, and only its own turns are scored."""
    random_source = random.Random(0)
    results = defaultdict(list)
    for conversation in conversations:
        others = [other for other in conversations if other["page"] != conversation["page"]]
        prefix = random_source.choice(others)["turns"] if changes_topic else []
        turns = list(replay_turns(search, prefix + conversation["turns"][:turn_limit]))[len(prefix) :]
        results[conversation["page"].startswith(TUNING_SITE)] += turns
    print_row(name, results)


def print_row(name, results):
    cells = [
        f"{mean(turn[0] for turn in turns):.1%} | {mean(turn[1] for turn in turns):,.0f}"
        for turns in (results[True], results[False])
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_latency(documents, conversations):
    """Copies of the pages fill the index. Each timed search includes embedding the new message."""
    texts = [passage.searchable_text for document in documents for passage in document.passages]
    start = time.process_time()
    EMBEDDER.embed_texts(texts)
    embedding_seconds = (time.process_time() - start) / len(texts) * LATENCY_PASSAGE_COUNT
    copy_count = -(-LATENCY_PASSAGE_COUNT // sum(len(document.passages) for document in documents))
    copies = [replace(document, id=f"{n}/{document.id}") for n in range(copy_count) for document in documents]
    passage_count = sum(len(document.passages) for document in copies)
    start = time.process_time()
    search = create_search(copies)
    build_seconds = time.process_time() - start
    times = [turn[2] * 1000 for item in conversations[::4] for turn in replay_turns(search, item["turns"])]
    print(
        f"\n{passage_count:,} passages, CPU time: embedded in {embedding_seconds:.0f} s (extrapolated); "
        f"index built in {build_seconds:.1f} s; "
        f"search median {median(times):.1f} ms, p95 {quantiles(times, n=20)[-1]:.1f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", choices=["coverage", "topics", "baselines", "desk", "latency"])
    arguments = parser.parse_args()
    pages = read_json_lines(arguments.data_directory / "doc2dial-pages.jsonl")
    documents = index_pages(pages)
    conversations = read_json_lines(arguments.data_directory / "doc2dial-conversations.jsonl")
    search = create_search(documents)
    if arguments.only != "latency":
        print("| Retriever | Tuning site: covered | Cost | Held-out site: covered | Cost |\n|---|--:|--:|--:|--:|")
    if arguments.only in (None, "baselines"):
        for name, baseline in create_baselines(documents).items():
            print_coverage(name, baseline, conversations)
    if arguments.only in (None, "coverage"):
        print_coverage("Switchboard", search, conversations)
        print_coverage("Switchboard, first turn", search, conversations, turn_limit=1)
        print_coverage("Switchboard, by terms alone", create_search(index_pages(pages, NullEmbedder())), conversations)
        print_coverage("Switchboard, pages merged in fours", create_search(merge_documents(documents)), conversations)
    if arguments.only in (None, "topics"):
        print_coverage("Switchboard, after a change of topic", search, conversations, changes_topic=True)
        print_coverage("Switchboard, first turn of the new topic", search, conversations, True, turn_limit=1)
    if arguments.only in (None, "desk"):
        model = RecordedModel()
        asyncio.run(replay_through_desk(build_benchmark_desk(pages, model), model, conversations))
    if arguments.only in (None, "latency"):
        print_latency(documents, conversations)


if __name__ == "__main__":
    main()
