"""Archives, patches and matrices that are damaged, or made to do harm."""

import gzip
import io
import re
import tarfile
import zipfile

import pytest

from kmatrix import resources
from kmatrix.errors import BuildError, InputError, UnreachableError
from kmatrix.files import MAX_JSON_BYTES, MAX_YAML_BYTES
from kmatrix.images import user_dockerfile
from kmatrix.matrix import cells, document
from kmatrix.matrix.source import Patch, Source
from kmatrix.sources import Fetcher, archive, checkout, git, local_sources, patches
from tests.support.git import Repo
from tests.support.workspace import ROOT


def header(name, size=0, kind=tarfile.REGTYPE, link=""):
    info = tarfile.TarInfo(name)
    info.size, info.type, info.linkname = size, kind, link
    return info.tobuf(tarfile.GNU_FORMAT)


def zipped(name, content="", mode=0o100644):
    buffer, info = io.BytesIO(), zipfile.ZipInfo(name)
    info.external_attr = mode << 16
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(info, content)
    return buffer.getvalue()


def with_field(content, offset, value):
    """A zip whose directory says otherwise of its first member."""
    at = content.index(b"PK\1\2") + offset
    return content[:at] + value + content[at + len(value) :]


FILE, END = header("a", 512) + b"x" * 512, bytes(10240)
ARCHIVES = {
    "zip path": (zipped("../out"), "leaves"),
    "zip link": (zipped("link", "/etc", 0o120777), "leaves"),
    "hard link": (header("a", 0, tarfile.LNKTYPE, "../../archive") + END, "leaves"),
    "chain of links": (
        header("d/up", 0, tarfile.SYMTYPE, "..") + header("b", 0, tarfile.SYMTYPE, "d/up/..") + END,
        "leaves",
    ),
    "huge file": (header("a", 33 << 30), "more than 32 GiB"),
    "tar bomb": (gzip.compress(header("a", 2 << 30)), "100 times its size"),
    "zip bomb": (with_field(zipped("a"), 24, (2 << 30).to_bytes(4, "little")), "100 times"),
    "huge header": (header("a", 4 << 30, tarfile.GNUTYPE_LONGNAME), "not a whole"),
    "cut between files": (FILE, "not a whole"),
    "damaged header": (FILE + b"?" + FILE[1:] + END, "not a whole"),
    "wrong checksum": (gzip.compress(FILE + END)[:-8] + bytes(8), "CRC check failed"),
    "cut zip": (zipped("a")[:-10], "not a whole"),
    "password": (with_field(zipped("a"), 8, b"\1"), "password"),
    "long name": (header("n" * 300) + END, "name too long"),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_refused_before_it_does_harm(store, tmp_path, name):
    content, cause = ARCHIVES[name]
    (tmp_path / "archive").write_bytes(content)
    with pytest.raises(InputError, match=f"archive: .*{cause}"):
        Fetcher(store).open(Source("path", "archive", tmp_path, "here"))
    assert not [*store.path("trees").glob("*"), *store.path("tmp").glob("*")]
    assert not list(tmp_path.rglob("out"))


@pytest.mark.parametrize(
    ("limit", "members"),
    [
        ("MAX_FILES", header("d", 0, tarfile.DIRTYPE) * 5001),
        ("MAX_BYTES", header("a", 3072) + bytes(3072) + header("b", 0, tarfile.LNKTYPE, "a")),
    ],
    ids=["folders", "hard links"],
)
def test_members_with_no_bytes_of_their_own_count_too(tmp_path, monkeypatch, limit, members):
    (path := tmp_path / "archive").write_bytes(members + END)
    monkeypatch.setattr(archive, limit, 5000)
    with pytest.raises(InputError, match="unpacks to more than"):
        archive.unpack(path, tmp_path / "tree")


def patched(store, tmp_path, text):
    (tmp_path / "src").mkdir(exist_ok=True)
    (tmp_path / "p").write_text(text)
    patches = (Patch(tmp_path / "p", "here"),)
    return Fetcher(store).open(Source("path", "src", tmp_path, "here", patches=patches))


def new_link(target):
    start = "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n"
    return f"{start}@@ -0,0 +1 @@\n+{target}\n\\ No newline at end of file\n"


def test_a_patch_cannot_link_out_of_its_tree_or_write_through_a_link(store, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "theirs").symlink_to(tmp_path)
    assert (patched(store, tmp_path, new_link("inside")).path / "l").is_symlink()
    with pytest.raises(InputError, match="makes the link 'l' leave"):
        patched(store, tmp_path, new_link("../.."))
    with pytest.raises(BuildError, match="beyond a symbolic link"):
        patched(store, tmp_path, "--- /dev/null\n+++ b/theirs/out\n@@ -0,0 +1 @@\n+x\n")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["literal", "delta"])
def test_a_binary_patch_is_measured_before_it_is_unpacked(store, tmp_path, monkeypatch, kind):
    repo, block = Repo(tmp_path / "src"), "\0" + "".join(map(str, range(3000)))
    repo.commit({"a": block} if kind == "delta" else {})
    (repo.path / "a").write_text(block * 50)
    repo.git("add", "a")
    text = repo.git("diff", "--cached", "--binary") + "\n\n"
    repo.git("reset", "--hard")
    assert f"GIT binary patch\n{kind} " in text
    with monkeypatch.context() as lowered:
        lowered.setattr(patches, "MAX_PATCH_BYTES", len(block) * 49)
        with pytest.raises(InputError, match="the patch p unpacks to more than"):
            patched(store, tmp_path, text)
    assert (patched(store, tmp_path, text).path / "a").read_text() == block * 50


def test_submodules_nest_only_so_deep(store, tmp_path, monkeypatch):
    monkeypatch.setattr(checkout, "MAX_DEPTH", 1)
    repo = Repo(tmp_path / "lib")
    for _ in range(2):
        repo.link("again", str(repo.path), repo.commit())
    with pytest.raises(InputError, match="submodules nest more than 1 deep"):
        Fetcher(store).open(Source("git", "lib", tmp_path, "here", commit=repo.commit()))


@pytest.mark.parametrize(
    "ref", ["a;touch${IFS}pwned", "$(touch${IFS}pwned)`id`", "${{github.token}}", "a'b\"c|d&e>f"]
)
def test_a_ref_that_git_allows_is_only_ever_a_name(store, tmp_path, monkeypatch, ref):
    monkeypatch.chdir(tmp_path)
    repo = Repo(tmp_path / "a repo; touch pwned")
    repo.commit({"a": "1"}, tag=ref)
    tree = Fetcher(store).open(Source("git", repo.path.name, tmp_path, "here", ref=ref))
    assert ((tree.path / "a").read_text(), list(tmp_path.rglob("pwned"))) == ("1", [])


@pytest.mark.parametrize("url", ["--upload-pack=touch pwned:x", "ext::sh -c touch% pwned"])
def test_a_submodules_url_runs_nothing(store, tmp_path, url):
    repo = Repo(tmp_path / "lib")
    first = repo.commit({".gitmodules": f'[submodule "s"]\npath = s\nurl = {url}\n'})
    (repo.path / "s").mkdir()
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{first},s")
    source = Source("git", "lib", tmp_path, "here", commit=repo.commit())
    with pytest.raises(UnreachableError, match=r"blocked|not allowed"):
        Fetcher(store).open(source)
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize("text", ["git+--upload-pack=x", "git+file:///r@--output=x"])
def test_a_source_on_the_command_line_is_never_an_option(text):
    with pytest.raises(InputError, match="not a repository and a revision"):
        Source.parse(text)


def test_the_manual_states_the_limits_that_the_code_has():
    page = (ROOT / "docs" / "reference" / "limits.md").read_text()
    rows = dict(re.findall(r"(?m)^\| (.+?) \| (.+) \|$", page))
    expected = {
        "an archive": [
            f"{archive.MAX_BYTES >> 30} GiB",
            f"{archive.MAX_FILES:,} files",
            f"{archive.ANY_RATIO_BYTES >> 30} GiB, {archive.MAX_RATIO} times",
        ],
        "a base's Dockerfile": [f"{user_dockerfile.MAX_BYTES >> 20} MiB"],
        "a recipe's folder": [f"{resources.MAX_BYTES >> 30} GiB"],
        "what a source's links bring in from outside its folder": [
            f"{local_sources.MAX_LINKED_BYTES >> 30} GiB"
        ],
        "a patch": [f"{patches.MAX_PATCH_BYTES >> 30} GiB"],
        "submodules": [f"{checkout.MAX_DEPTH} deep"],
        "a YAML file": [
            f"{MAX_YAML_BYTES >> 20} MiB",
            f"{document.MAX_VALUES:,} values",
            f"{document.MAX_DEPTH} levels",
        ],
        "a lock, a saved result, or an export's JSON file": [f"{MAX_JSON_BYTES >> 20} MiB"],
        "a matrix": [f"{cells.MAX_CELLS:,} cells", f"{cells.MAX_NAME} characters"],
        "a git server": [f"{git._ANSWER_SECONDS} s", f"{git._IDLE_SECONDS} s"],
    }
    assert [(k, v) for k, said in expected.items() for v in said if v not in rows[k]] == []
