import pytest

from extmatrix.system.files import decode

TEXT = "# Jos\u00e9\na.cu:3: error: \u2018foo\u2019 was not declared\n"
CHINESE = "\u9519\u8bef\uff1a\u201cfoo\u201d\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_each_usual_encoding_gives_the_same_text(encoding, line_end):
    assert decode(TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_lines_of_two_encodings_in_one_file():
    assert decode(TEXT.encode("cp1252") + CHINESE.encode()) == TEXT + CHINESE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_cut_inside_a_character_keeps_the_rest(encoding):
    assert decode((TEXT + CHINESE[0]).encode(encoding)[:-1]).startswith(TEXT)
