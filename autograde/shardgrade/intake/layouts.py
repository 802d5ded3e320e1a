"""Splitting a download by sender. Its layout is decided once, for all the files in it."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PurePath
from statistics import median_low

from shardcore.errors import Held
from shardcore.notebooks import file_names
from shardcore.notebooks.file_names import letters
from shardcore.text import decode
from shardgrade.errors import ShardgradeError
from shardgrade.intake.submission import Submission
from shardgrade.intake.tree import (
    CLUTTER,
    MAX_DEPTH,
    File,
    Folder,
    disk_file,
    disk_folder,
    open_zip,
    zip_folder,
)
from shardgrade.lms import BY_DOWNLOAD, moodle
from shardgrade.lms.interface import Clues, Upload
from shardgrade.people.person import Person, Sender

MAX_ZIP_FILES = 200_000
MAX_ZIP_BYTES = 20_000_000_000
GENERIC_NAME = re.compile(
    r"(my)?(untitled|submissions?|notebook|homework|assignments?|solutions?|final|archive|work|"
    r"downloads)\d*"
)


@dataclass(frozen=True)
class Titles:
    """The names that belong to the course, and so not to a student."""

    assignment: str
    notebooks: Sequence[str]
    other_assignments: Sequence[str] = ()
    roster: Collection[Person] = ()  # for a file's name that an LMS could have made in two ways

    def include(self, name: str) -> bool:
        return any(
            file_names.same_title(name, title) for title in (self.assignment, *self.notebooks)
        )


@dataclass(frozen=True)
class Download:
    submissions: list[Submission]
    ignored: list[str]  # names that are nobody's
    zipped_at: str = ""  # the date inside the zip, or of the files unpacked from Moodle's
    saved_at: str = ""  # when the zip was saved or those files were unpacked, in UTC


@contextmanager
def open_download(path: Path, titles: Titles) -> Iterator[Download]:
    if not path.exists():
        raise ShardgradeError(f"{path} does not exist. Give a notebook, a folder or an LMS zip.")
    path = path.resolve()
    if path.is_dir():
        yield _dated_by_files(_split_by_sender(disk_folder(path), path, titles), path)
    elif file_names.is_zip(path.name) or (
        not file_names.is_notebook(path.name) and _starts_as_zip(path)
    ):
        try:
            archive = open_zip(path, str(path))
        except Held as held:
            raise ShardgradeError(f"{held}. Download it again.") from held
        with archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if len(members) > MAX_ZIP_FILES or size > MAX_ZIP_BYTES:
                raise ShardgradeError(
                    f"{path} holds {len(members):,} files and unpacks to {size / 1e9:.1f} GB. The "
                    f"limits are {MAX_ZIP_FILES:,} files and {MAX_ZIP_BYTES / 1e9:g} GB: "
                    "download the class in parts."
                )
            download = _split_by_sender(zip_folder(archive), path, titles)
            saved_at = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat()
            yield replace(download, zipped_at=_date_inside(members), saved_at=saved_at)
    else:
        upload = _upload_at(path, titles)
        yield Download(
            [Submission(upload, _folder_with(upload.file or path.name, disk_file(path)))], []
        )


def _date_inside(members: Sequence[zipfile.ZipInfo]) -> str:
    """The latest date in a zip, or for Moodle's, the time of the download.

    Moodle gives every file that time. The median keeps it even if the instructor has unpacked the
    zip, edited a notebook and zipped the folder again.
    """
    from_moodle = [each.date_time for each in members if _is_moodle_file(each)]
    dates = [median_low(from_moodle)] if from_moodle else [each.date_time for each in members]
    return "{}-{:02}-{:02} {:02}:{:02}:{:02}".format(*max(dates)) if dates else ""


def _dated_by_files(download: Download, folder: Path) -> Download:
    """Most tools keep a zip's dates when they unpack it. Only Moodle's uploads need a date."""
    if not any(each.upload.sender.lms == "moodle" for each in download.submissions):
        return download
    files = [path.lstat() for path in folder.rglob("*") if _is_moodle_file(path)]
    if not files:
        return download
    zipped = datetime.fromtimestamp(median_low(each.st_mtime for each in files))
    unpacked = datetime.fromtimestamp(median_low(each.st_ctime for each in files), UTC)
    # A zip's dates are in whole seconds, so a fraction shows that the files were dated anew.
    zipped_at = "" if zipped.microsecond else f"{zipped:%Y-%m-%d %H:%M:%S}"
    return replace(download, zipped_at=zipped_at, saved_at=unpacked.isoformat())


def _is_moodle_file(entry: Path | zipfile.ZipInfo) -> bool:
    """Whether Moodle put it in the download, unlike a .DS_Store or a checkpoint."""
    path = entry if isinstance(entry, Path) else PurePath(entry.filename)
    is_in_upload = any(map(moodle.NAME.fullmatch, path.parts[-2:]))
    return is_in_upload and not CLUTTER.fullmatch(path.name) and not entry.is_dir()


def from_folders(folders: dict[str, Path]) -> Download:
    """nbgrader's own, which are named by the students' ids."""
    uploads = {name: Upload(Sender(name, is_login=True)) for name in folders}
    return Download([Submission(uploads[k], disk_folder(path)) for k, path in folders.items()], [])


def _starts_as_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _read_as_lms(
    children: Mapping[str, File | Folder], roster: Collection[Person] = ()
) -> dict[str, Upload]:
    """By the one LMS that explains most of the names. Empty if none explains any."""

    def first_lines(name: str) -> str:
        with suppress(Held):
            if isinstance(file := children[name], File) and file.size < 100_000:
                return decode(file.read(name)).text[:1000]
        return ""

    listed, clues = sorted(children), Clues(first_lines, roster)
    return max((lms.read_download(listed, clues) for lms in BY_DOWNLOAD), key=len)


def _has_lms_name(name: str) -> bool:
    return bool(_read_as_lms({name: Folder()}))


def _upload_at(path: Path, titles: Titles) -> Upload:
    """Whose work this is, should it be one student's: submitted/ada/hw/hw.ipynb is ada's."""
    if found := _read_as_lms({path.name: Folder()}, titles.roster):
        return found[path.name]
    above = _read_as_lms({path.parent.name: Folder()}).get(path.parent.name)
    if above and not above.file:
        return above
    if path.is_dir():
        return _upload_named(
            path.parent.name if path.name == titles.assignment else path.name, path, titles
        )
    own = _upload_named(file_names.stem(path.name), path, titles)
    if path.parent.name == titles.assignment and (own.sender.place or "submitted" in path.parts):
        return _upload_named(path.parts[-3], path, titles)
    return own


def _upload_named(name: str, path: Path, titles: Titles) -> Upload:
    """Two files called hw.ipynb are not one person's, unless they lie in one place."""
    is_generic = titles.include(name) or GENERIC_NAME.fullmatch(letters(name))
    return Upload(Sender(name, place=str(path) if is_generic else ""))


def _split_by_sender(root: Folder, path: Path, titles: Titles) -> Download:
    root = _unwrap(root, titles)
    if _is_one_submission(root, titles):
        theirs = _this_assignment(root, titles) or root
        return Download([Submission(_upload_at(path, titles), theirs)], [])

    uploads = _read_as_lms(root.children, titles.roster)
    found: list[tuple[Upload, Folder]] = []
    ignored = []
    for name, child in sorted(root.children.items()):
        upload = uploads.get(name)
        if isinstance(child, Folder):
            if folder := _this_assignment(child, titles):
                found.append((upload or _upload_named(name, path / name, titles), folder))
        elif upload:
            found.append((upload, _folder_with(upload.file or "receipt.txt", child)))
        elif file_names.is_notebook(name) or file_names.is_zip(name):
            found.append(
                (
                    _upload_named(file_names.stem(name), path / name, titles),
                    _folder_with(name, child),
                )
            )
        else:
            ignored.append(name)
    return Download(_merge(found), ignored)


def _folder_with(name: str, file: File) -> Folder:
    return Folder(lambda: {name: file})


def _unwrap(root: Folder, titles: Titles) -> Folder:
    """Step into the folder that was zipped, unless it is a student's."""
    for _ in range(MAX_DEPTH):
        if len(root.folders) != 1 or any(map(_could_be_work, root.files)):
            break
        ((name, inner),) = root.folders.items()
        if _has_lms_name(name) or _is_one_students_folder(inner, titles):
            break
        root = inner
    return root


def _is_one_students_folder(folder: Folder, titles: Titles) -> bool:
    """True if it leads, by the course's names alone, to our notebook or to a lone one."""
    for _ in range(MAX_DEPTH):
        work = _work_in(folder)
        titled = list(filter(titles.include, work))
        if _read_as_lms({name: folder.children[name] for name in work}):
            return False
        if not titled:
            return len(work) == 1 and work[0] in folder.files
        if titled[0] in folder.files:
            break
        folder = folder.folders[titled[0]]
    return True


def _work_in(folder: Folder) -> list[str]:
    """The names of the files that are work, then of the folders that hold some."""
    holders = [name for name, child in folder.folders.items() if _has_work(child)]
    return [*filter(_could_be_work, folder.files), *holders]


def _could_be_work(name: str) -> bool:
    return file_names.is_notebook(name) or file_names.is_zip(name) or _has_lms_name(name)


def _is_one_submission(root: Folder, titles: Titles) -> bool:
    """True if all the work in it goes by the course's names, so that none can name a student."""
    work = _work_in(root)
    others = [name for name in work if not titles.include(name)]
    return len(others) < len(work) and all(
        name in titles.other_assignments or name.startswith("Untitled") for name in others
    )


def _has_work(folder: Folder) -> bool:
    try:
        return any(_could_be_work(path.rpartition("/")[2]) for path, _ in folder.walk())
    except Held:
        return True


def _this_assignment(student: Folder, titles: Titles) -> Folder | None:
    """A student's folder may hold one for each assignment. None if it has only the others."""
    rest = {k: v for k, v in student.children.items() if k not in titles.other_assignments}
    if student.children and not rest:
        return None
    if len(rest) == 1 and isinstance(only := rest.get(titles.assignment), Folder):
        return only
    return Folder(lambda: rest)


def _merge(found: list[tuple[Upload, Folder]]) -> list[Submission]:
    """One submission for each sender and time, however many files and folders it has."""
    groups = defaultdict(list)
    for upload, folder in found:
        # Where an LMS's time cannot be read, its folder for each attempt still tells them apart.
        attempt = upload.time or (upload.reply_to if not upload.serial else "")
        groups[upload.sender.key, attempt].append((upload, folder))
    merged = []
    for (first, folder), *others in groups.values():
        for _, other in others:
            for name, child in other.children.items():
                folder.add(name, child)
        uploads = [first, *(upload for upload, _ in others)]
        merged.append(Submission(max(uploads, key=lambda each: (each.late, each.serial)), folder))
    return merged
