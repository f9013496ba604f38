import pytest

from bot.errors import SetupError
from bot.evals.datasets import read_labelled_cases

TEAMS = {"billing": "Billing team", "tech_support": "Engineers"}

EQUIVALENT_TABLES = {
    "clean": 'text,team\n"Café, twice",billing\nhello,\nIt broke,tech_support\n',
    "semicolons": "sep=;\r\ntext;team\r\nCafé, twice;billing\r\nhello;\r\nIt broke;tech_support",
    "quoted tabs": '"text"\t"team"\n"Café, twice"\t"billing"\n"hello"\t""\n"It broke"\t"tech_support"\n',
    "titles and blanks": 'Routing cases,\n\ntext,team\n"Café, twice",billing\n,\n\nhello\nIt broke,tech_support,\n',
    "other names": 'Message , Expected_Team\n"Café, twice", BILLING TEAM\nhello, \nIt broke,Tech Support\n',
    "more columns": 'id,category,Team,Text\n1,a,Billing,"Café, twice"\n2,b,,hello\n3,c,engineers,It broke\n',
    "pasted": '```csv\ntext,team\n"Café, twice",billing\nhello,\ntext,team\nIt\xa0broke,tech_support\n```\n',
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("content", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_dataset_parses_identically_in_any_file_format(tmp_path, content, encoding):
    (tmp_path / "cases.csv").write_bytes(content.encode(encoding))
    assert read_labelled_cases(tmp_path / "cases.csv", TEAMS) == [
        ("Café, twice", "billing"),
        ("hello", None),
        ("It broke", "tech_support"),
    ]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ('text,team\n"two\nlines",billing\nhi,sales\n', "line 4: 'sales' is not a team.*billing, tech_support"),
        ("team,text\nbilling,Hello, I was charged twice\n", "line 2 has more cells than the header"),
        ('text,team\n"left open,billing\nhello,\n', "line 2 is not valid CSV"),
        ("text,team\n,billing\n", "line 2 has a team but no text"),
        ("text,label,category\nhi,billing,billing\n", "'label' and 'category' could each hold the team"),
        ("I was charged twice,billing\n", "no header row"),
        ("", "no header row"),
        ("text,team\n", "no messages"),
    ],
)
def test_dataset_error_reports_its_location(tmp_path, content, error):
    (tmp_path / "cases.csv").write_text(content)
    with pytest.raises(SetupError, match=f"cases.csv.*{error}"):
        read_labelled_cases(tmp_path / "cases.csv", TEAMS)
