"""WARC, WET and HTML files, up to the decoded page."""

import gzip
import re
import zlib

import brotli
import pytest
from input_files import COMPRESSORS, listed, read, read_ranges, response, source_of, texts, warc_record, write
from making import build, rows
from running import SHARED

from mixlake.errors import SourceError
from mixlake.inputs.files import ReadOptions
from mixlake.inputs.formats.streams import zstd
from mixlake.inputs.formats.web_pages import MAX_PAGE_BYTES
from mixlake.inputs.reading import read_rows
from mixlake.stage.batch import Batch

PAGE = "<html><body><p>The café by the weir opens at seven.</p></body></html>"
PROSE = {
    "iso-8859-1": "Le garçon a traversé la forêt très tôt, puis il a déjeuné près de la rivière gelée. ",
    "euc-kr": "아침 일찍 강가에 나가 보니 안개가 자욱했고 사람들은 조용히 배를 기다리고 있었습니다. ",
    "shift_jis": "朝早く川のそばへ行くと、霧の中で人々が静かに船を待っていました。",
    "utf-8": "It’s only one curly quote in all of this. ",
}


def faults(folder, data):
    return [row[4][:2] if row[4] else row[1] for row in read(folder, "a.warc", data)]


def chunked(body):
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:], b""))


def test_the_rows_and_their_columns(tmp_path):
    crawl = [
        warc_record("software: x", "warcinfo", type="application/warc-fields"),
        warc_record("GET / HTTP/1.1\r\n\r\n", "request"),
        response(PAGE, "Text/HTML; charset=UTF-8", url="<http://a.example/>"),
        response("Gone", status=404, url="http://b.example/"),
        response(b"\x89PNG", "image/png"),
        response("a <b> c", "text/plain"),
        warc_record(PAGE, "resource", type="text/html"),
        warc_record("Café", "conversion", type="text/plain"),
        warc_record("", "revisit"),
    ]
    write(tmp_path, {"a.warc.gz": b"".join(map(gzip.compress, crawl)), "b/c.htm": PAGE})
    batch = Batch()
    for index, file in enumerate(listed(tmp_path)[0]):
        for found in read_rows(file, ReadOptions(), ["text", "url", "date", "content_type", "status"]):
            batch.add(found.between(1, len(found)) if len(found) > 1 else found, file.name, index)
    assert batch.columns["text"] == [None, None, "a <b> c", PAGE, "Café", PAGE]
    assert batch.columns["status"] == [404, 200, 200, None, None, None]
    assert batch.columns["content_type"] == ["text/html", "image/png", *["text/plain", "text/html"] * 2]
    assert (batch.columns["date"][0], batch.markup) == ("2025-03-04T05:06:07Z", {3, 5})
    assert [fault[:2] for fault in batch.bad_rows.values()] == [
        ("no_text", "HTTP status 404"),
        ("no_text", "content type image/png"),
    ]
    keys = [row[2] for row in read(tmp_path, ".")]
    assert (keys[:2], keys[-1]) == (["http://a.example/", "http://b.example/"], "b/c.htm")


@pytest.mark.parametrize("charset", PROSE)
@pytest.mark.parametrize("place", ["header", "page", "nowhere"])
def test_charsets(tmp_path, charset, place):
    meta = f'<meta http-equiv="Content-Type" content="text/html; charset={charset}">' * (place == "page")
    page = f"<html><head>{meta}</head><body><p>{PROSE[charset] * 3}</p></body></html>"
    kind = "text/html" + f'; charset="{charset.upper()}"' * (place == "header")
    assert texts(tmp_path, "a.warc", response(page.encode(charset), kind)) == [page]
    assert texts(tmp_path, "a.html", page.encode(charset), encoding=charset if place == "header" else None) == [page]


def test_what_browsers_forgive(tmp_path):
    crawl = {
        "<p>①髙": response("<p>①髙".encode("cp932"), "text/html; charset=Shift_JIS"),
        "<p>恒": response("<p>恒".encode("cp950"), "text/html; charset=Big5"),
        "<p>“น้ำ”": response("<p>“น้ำ”".encode("cp874"), "text/html; charset=windows-874"),
        (late := f"<head><style>{' ' * 3000}</style><meta charset=iso-8859-15></head>5 €"): response(
            late.encode("iso-8859-15")
        ),
        "<p>twice ж": response("<p>twice ж".encode("koi8-r"), "text/html, text/html; charset=koi8-r"),
        "<p>hints": warc_record(
            "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<p>hints"
        ),
        "<p>“é”": response("<p>“é”".encode("cp1252"), "text/html; charset=latin1"),
        "<p>mark": response("<p>mark".encode("utf-16"), "text/html; charset=latin1"),
        "<p>é": response("<p>é", "text/html; charset=unheard-of"),
        "<p>cut \ufffd": response("<p>cut 語".encode()[:-1], "text/html; charset=utf-8"),
        "<p>line feeds": warc_record("HTTP/1.0 200 OK\nContent-Type: text/html\n\n<p>line feeds"),
        "<p>no type": warc_record("HTTP/2 200\r\n\r\n<p>no type"),
        '<meta charset="utf-16">a': response('<meta charset="utf-16">a'),
    }
    assert texts(tmp_path, "a.warc", b"".join(crawl.values())) == list(crawl)


def test_compressed_and_chunked_bodies(tmp_path):
    body, packed, in_chunks = PAGE.encode(), "Content-Encoding: gzip\r\n", "Transfer-Encoding: chunked\r\n"
    crawl = [
        response(gzip.compress(body), headers=packed),
        response(zlib.compress(body), headers="Content-Encoding: deflate\r\n"),
        response(chunked(body), headers=in_chunks),
        response(chunked(gzip.compress(body)), headers=packed + in_chunks),
        response(body, headers=packed + in_chunks),
        response(gzip.compress(body), headers=packed + in_chunks),
        response(gzip.compress(body), headers="content-encoding: X-Gzip\r\n"),
        response(zlib.compress(body, wbits=-15), headers="Content-Encoding: deflate\r\n"),
        response(brotli.compress(body), headers="Content-Encoding: br\r\n"),
        response(zstd.compress(body), headers="Content-Encoding: zstd\r\n"),
        response(brotli.compress(gzip.compress(body)), headers=packed + "Content-Encoding: identity, br\r\n"),
        response(body, "text/plain", headers="Content-Encoding: br\r\n"),
        response(chunked(body), headers="Content-Encoding: latin1\r\nTransfer-Encoding: Chunked\r\n"),
        response(chunked(body)[:-2], headers=in_chunks),
        response(chunked(body)[:-2] + b"Server-Timing: 3\r\n\r\n", headers=in_chunks),
    ]
    broken = response(b"\x1f\x8b\x08 not what it claims to be", headers=packed)
    assert texts(tmp_path, "a.warc", b"".join([broken, *crawl])) == ["<unreadable>", *[PAGE] * len(crawl)]
    assert texts(tmp_path, "b.warc", broken) == ["<unreadable>"]


def test_what_is_no_page(tmp_path):
    crawl = [
        response("\n%PDF-1.7\n1 0 obj\n<< /Type /Catalog >>\nendobj\n"),
        response("%!PS-Adobe-3.0\n/inch {72 mul} def\n", "text/plain"),
        response(b"GIF89a\x01\x01\x80", "text/plain"),
        warc_record("fetched 3 pages", "resource", "urn:X-wpull:log", "text/plain"),
        response("Утром шёл дождь".encode("cp1251"), "text/plain; charset=utf-8"),
        response(PAGE),
    ]
    assert texts(tmp_path, "a.warc", b"".join(crawl)) == [*["<no_text>"] * 4, "<unreadable>", PAGE]


def test_main_texts_of_odd_pages(tmp_path):
    head = '<html xmlns="http://www.w3.org/1999/xhtml"><head><title/><script src="a.js" />'
    as_text = f"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n{PAGE}"
    crawl = [
        response(f"{head}</head><body><script>$('<script/>'); go()</script><p>Low tide<br/>at six.</p></body></html>"),
        warc_record(as_text, fields="WARC-Identified-Payload-Type: text/html\r\n"),
        response(
            f"<html><body><p class='{'wide ' * 50}'>Утром шёл дождь</p>".encode("cp1251"), "text/html;charset=utf8"
        ),
    ]
    write(tmp_path, {"a.warc": b"".join(crawl)})
    found = rows(
        build(tmp_path, {"s": {"path": "a.warc"}}), "SELECT coalesce(reason, text) FROM documents ORDER BY row"
    )
    assert found == [("Low tide\nat six.",), ("The café by the weir opens at seven.",), ("unreadable",)]


def with_length(record, change):
    return re.sub(rb"(?<=Content-Length: )\d+", lambda length: b"%d" % (int(length[0]) + change), record)


def test_records_that_are_loosely_written(tmp_path):
    record = response(PAGE)
    lower_case = re.sub(rb"(?m)^[\w-]+:", lambda name: name[0].lower(), record)
    bare = warc_record(PAGE, "resource", type="text/html").replace(b"\r\n", b"\n")
    crawl = [lower_case, bare, with_length(record, -9), record[:-4], record + b"\r\n", with_length(record, -1)]
    assert texts(tmp_path, "a.warc", b"".join(crawl)) == [PAGE] * len(crawl)
    for change in (-100, 6, 30):
        with pytest.raises(SourceError, match="where its Content-Length says"):
            read(tmp_path, "a.warc", with_length(record, change) + record)


def test_a_record_in_segments(tmp_path):
    def segment(content, number, more=""):
        fields = f"WARC-{'Segment-Origin' if number > 1 else 'Record'}-ID: <urn:x:1>\r\n"
        fields += f"WARC-Segment-Number: {number}\r\n{more}"
        return warc_record(content, "continuation" if number > 1 else "response", fields=fields)

    whole = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n{PAGE}".encode()
    first, second = segment(whole[:30], 1), segment(whole[30:60], 2)
    last, other = segment(whole[60:], 3, f"WARC-Segment-Total-Length: {len(whole)}\r\n"), response("<p>a")
    assert texts(tmp_path, "a.warc", first + other + second + last) == ["<p>a", PAGE]
    assert texts(tmp_path, "a.warc", other + first + last) == ["<p>a", "<unreadable>"]
    assert texts(tmp_path, "a.warc", last + other) == ["<p>a"]


def test_a_zstd_dictionary(tmp_path):
    dictionary = zstd.train_dict([response(f"{PAGE}{number}") for number in range(200)], 1000)
    frames = zstd.compress(response(PAGE), zstd_dict=dictionary) * 2
    for stored in (dictionary.dict_content, zstd.compress(dictionary.dict_content)):
        first = b"\x5d\x2a\x4d\x18" + len(stored).to_bytes(4, "little") + stored
        assert texts(tmp_path, "a.warc.zst", first + frames) == [PAGE] * 2
    with pytest.raises(SourceError, match="dictionary that it does not hold"):
        read(tmp_path, "a.warc.zst", frames)


def test_a_huge_page_costs_its_row_alone(tmp_path):
    huge = b"<p>" + b"a" * MAX_PAGE_BYTES
    crawl = [
        response(huge),
        response(huge * 2),
        response(gzip.compress(huge * 4, 1), headers="Content-Encoding: gzip\r\n"),
    ]
    assert faults(tmp_path, b"".join([*crawl, response(PAGE)])) == [("too_large", "the page is over 8 MiB")] * 3 + [
        PAGE
    ]
    assert texts(tmp_path, "a.html", huge) == ["<too_large>"]


@pytest.mark.parametrize(
    "last", [response(PAGE), warc_record("fetchTimeMs: 5", "metadata", type="text/plain")], ids=["row", "other"]
)
def test_a_warc_that_is_cut_anywhere_in_a_record_is_refused(tmp_path, last):
    first = response("<p>a")
    for size in range(1, len(last) - 4):
        with pytest.raises(SourceError, match=r"a\.warc is a WARC file that is cut short"):
            read(tmp_path, "a.warc", first + last[:size])
    assert texts(tmp_path, "a.warc", damaged_files="salvage") == ["<p>a", "<unreadable>"]
    for pack in COMPRESSORS.values():
        with pytest.raises(SourceError, match="cut short"):
            read(tmp_path, "a.warc", pack(first) + pack(last)[:-6])
        assert texts(tmp_path, "a.warc", damaged_files="salvage")[0] == "<p>a"


def test_a_large_warc_is_cut_into_spans_that_give_the_same_rows(tmp_path):
    crawl = [response(f"<p>{number} " + "word " * 8000, status=200 + number % 7 // 6) for number in range(90)]
    whole = read(tmp_path, "a.warc.gz", b"".join(gzip.compress(each, 1) for each in crawl))
    source, files = source_of(tmp_path, "a.warc.gz"), listed(tmp_path)[0]
    assert [row[0] for row in whole] == list(range(1, 91))
    for after in (0, 40):
        assert read_ranges(tmp_path, source, files, size=1, after=after) == (whole[after:], None)


@pytest.mark.skipif(not (SHARED / "crawl").exists(), reason="needs the real crawls")
def test_common_crawls_own_files():
    for name, opening in {"whirlwind.warc.gz": "<!DOCTYPE html>", "whirlwind.warc.wet.gz": "Escopete - "}.items():
        [(_, text, key, _, _)] = read(SHARED / "crawl", name)
        assert (text.startswith(opening), "Castiella-La Mancha" in text, "población" in text) == (True, True, True)
        assert key == "https://an.wikipedia.org/wiki/Escopete"
