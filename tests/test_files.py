"""Both readers of text files give what was typed, however it was saved."""

import pytest

from harness._files import read_text
from harness._yaml import parse_yaml
from shop_tools.help.documents import read_folder

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
SAMPLES = {
    "返品規定 送料無料": [*UNICODE, "cp932"],
    "Où est ma commande ? Déjà payée.": [*UNICODE, "cp1252"],
    "It’s late – “really”": [*UNICODE, "cp1252"],
    "£5 off": [*UNICODE, "cp1252"],
    "Rücksendung möglich?": [*UNICODE, "cp1252"],
    "Send my résumés back": [*UNICODE, "cp1252"],
    "{input: 3, output: 15} # 価格": [*UNICODE, "cp932"],
    "name: late-order turns: Where is my order? 返品したい": [*UNICODE, "cp932"],
    "!!!???$$$ {}|||~~~^^^ 😀": UNICODE,
    "coding: cp1252 café": UNICODE,
}


@pytest.mark.parametrize(("text", "encoding"), [(text, name) for text in SAMPLES for name in SAMPLES[text]])
def test_short_text_reads_as_it_was_typed(tmp_path, monkeypatch, text, encoding):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    (path := tmp_path / "page.md").write_text(text, encoding)

    assert read_text(path, max_megabytes=1) == text
    assert [passage.text for passage in read_folder(tmp_path)] == [text]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["£5 off", "ノートPC", "Где мой заказ", "Where is my order?"])
def test_utf_16_needs_no_byte_order_mark(tmp_path, text, encoding):
    (path := tmp_path / "a.txt").write_text(text, encoding)

    assert read_text(path, max_megabytes=1) == text


def test_an_accent_far_into_a_file_decides_its_encoding(tmp_path):
    text = "Where is my order?\n" * 20_000 + "Déjà payée."
    (path := tmp_path / "a.txt").write_text(text, "cp1252")

    assert read_text(path, max_megabytes=1) == text


@pytest.mark.parametrize("text", ["", "{}\n{}\n", "Is it \x1b[31mrouge\x1b[0m, s’il vous plaît?"])
def test_text_that_looks_like_no_language_is_still_text(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text, "utf-8")

    assert read_text(path, max_megabytes=1) == text


def test_an_alias_gives_the_latest_value_of_its_anchor():
    values = parse_yaml("[&a one, *a, &a two, *a]", "file").items()

    assert [value.text() for value in values] == ["one", "one", "two", "two"]
