"""NumPy's .npz files, whose arrays' names say what each is for."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from labcore.data.readers import limits
from labcore.data.readers.labels import encode, labels_of_array, missing_value_notes, with_names
from labcore.data.readers.naming import (
    SPLIT_WORDS,
    listed,
    names_of_files,
    split_named_in,
    splits_of_cells,
    splits_of_files,
    words_of,
)
from labcore.data.readers.raw import RawDataset, RawSplit, SplitName, divided
from labcore.data.readers.samples import as_samples
from labcore.errors import UserError

Shapes = dict[str, tuple[int, ...]]
Keys = dict[SplitName, dict[str, str]]
"""For each split, the key of its `samples`, its `labels`, and perhaps `domains` and `splits`."""
_Named = tuple[str, np.ndarray]
"""An array, after what messages call it."""

_ROLES = {
    "samples": r"xs?|images?|imgs?|data|features?|feats?|inputs?|samples?|embeddings?|pixels",
    "labels": r"ys?|(fine|coarse|class)?(labels?|lbls?|targets?)|class(es|ids?)?",
    "domains": r"domains?(labels?|ids?)?",
    "splits": r"splits?",
}
_NAME_LISTS = {
    "labels": r"(class|label|target)(es|s)?names?|(list)?classes|categories|names",
    "domains": r"domains?names?|domains",
}
_SELECTING = {"idx", "ind", "inds", "index", "indexes", "indices", "mask", "is"}
# NumPy parses headers as Python literals, and zipfile raises RuntimeError for a password.
_UNREADABLE = (
    *(OSError, EOFError, ValueError, SyntaxError, TokenError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error),
)


def read_npz(paths: Sequence[Path], label: str | None = None) -> RawDataset:
    """Reads one file, or several named for their splits. `label` is the key of the labels."""
    mains: list[SplitName] = splits_of_files(paths) if len(paths) > 1 else ["train"]
    found: dict[SplitName, dict[str, _Named]] = {}
    name_lists: dict[str, _Named] = {}
    notes: list[str] = []
    for path, file, main in zip(paths, names_of_files(paths), mains, strict=True):
        keys, lists, arrays = _read_file(path, file, label, main, notes)
        for split, roles in keys.items():
            if split in found:
                raise UserError(f"{file} and another file both hold the {split} split. Keep one.")
            found[split] = {role: arrays[key] for role, key in roles.items()}
        for role, key in lists.items():
            where, names = name_lists.setdefault(role, arrays[key])
            if names.tobytes() != arrays[key][1].astype(names.dtype).tobytes():
                raise UserError(f"{where} and {arrays[key][0]} differ. Make them the same.")
    if len({frozenset(roles) for roles in found.values()}) > 1:
        raise UserError(
            f"Only some of {listed(names_of_files(paths))} have a 'domain' or 'split' array. "
            "Save the same arrays in each."
        )

    def categories(role: str) -> tuple[list[str], dict[SplitName, np.ndarray]]:
        given = {split: roles[role] for split, roles in found.items() if role in roles}
        names, positions = encode(
            {split: labels_of_array(array, where) for split, (where, array) in given.items()},
            kind=role.removesuffix("s"),
        )
        if given and role in name_lists:
            where, array = name_lists[role]
            names = with_names(names, array, where)
        return names, positions

    class_names, y = categories("labels")
    domain_names, domains = categories("domains")
    x, decided = as_samples(dict(roles["samples"] for roles in found.values()))
    parts = {
        split: RawSplit(x[roles["samples"][0]], y[split], domains.get(split))
        for split, roles in found.items()
    }
    for split, own in found.items():
        if "splits" in own:
            named = _splits_of(*own["splits"])
            if len(found) == 1:
                parts = divided(x[own["samples"][0]], y[split], domains.get(split), named)
            elif set(named) != {split}:
                raise UserError(
                    f"{own['splits'][0]} names other splits than the file's name does. Save one "
                    "file with a 'split' array, or a file for each split."
                )
    notes += [*decided, *missing_value_notes(class_names, domain_names)]
    return RawDataset(class_names, parts, domain_names, notes)


def _splits_of(where: str, array: np.ndarray) -> list[SplitName]:
    column = labels_of_array(array, where)
    words, positions = encode({where: column}, kind="split")
    return splits_of_cells([words[at] for at in positions[where]], column.place)


def _read_file(
    path: Path, name: str, label: str | None, main: SplitName, notes: list[str]
) -> tuple[Keys, dict[str, str], dict[str, _Named]]:
    """Reads only the arrays that are needed, once their headers have passed every check."""
    with _opened(path, name) as archive:
        members = _members_of(archive)
        shapes, types = {}, {}
        for key, member in members.items():
            shapes[key], types[key] = _header_of(archive, member)
        keys, name_lists = _assign_keys(shapes, label, name, main)
        if unlabelled := [split for split, roles in keys.items() if "labels" not in roles]:
            notes += [
                f"'{keys.pop(split)['samples']}' of {name} has no labels, so it was left out."
                for split in unlabelled
            ]
            if main in unlabelled:
                return {}, {}, {}
        needed = [*(key for roles in keys.values() for key in roles.values()), *name_lists.values()]
        for key in needed:
            if types[key].hasobject:
                raise UserError(
                    f"'{key}' of {name} holds Python objects, which could run code when loaded. "
                    "Save it again as a plain array: .astype(str) for text, np.stack for samples "
                    "of one size."
                )
        keys = _with_samples(keys, shapes, name, main)
        size = sum(types[key].itemsize * math.prod(shapes[key]) for key in needed)
        limits.check_in_memory(name, size)
        limits.check_expansion(name, path.stat().st_size, size)
        arrays = {}
        for key in needed:
            with archive.open(members[key]) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
            arrays[key] = f"'{key}' of {name}", array
    if unused := [key for key in members if key not in arrays]:
        notes.append(f"These arrays were left out: {listed(unused)}.")
    if len(keys) == 1 and "splits" not in keys[main]:
        _refuse_selections(unused, name)
    return keys, name_lists, arrays


@contextmanager
def _opened(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except UserError:  # which is a ValueError too
        raise
    except _UNREADABLE as error:
        raise UserError(
            f"Cannot read {name} as an .npz file ({error}). Copy it again, or save it with "
            "np.savez."
        ) from None


def _members_of(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each array's member by its key, without the `._` files that macOS adds."""
    names = {n for n in archive.namelist() if n.endswith(".npy") and Path(n).name[:2] != "._"}
    members = {Path(name).stem: name for name in archive.namelist() if name in names}
    if len(members) < len(names):
        raise ValueError("arrays in different folders share a name")
    return members


def _header_of(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return shape, dtype


def _refuse_selections(unused: Iterable[str], file: str) -> None:
    for key in unused:
        if split_named_in(key) and _SELECTING & {*words_of(key)}:
            raise UserError(
                f"'{key}' of {file} seems to pick a split, in a way that is not read. Save "
                "x_train, y_train, x_test and y_test, or a 'split' array of train, test or val."
            )


def _with_samples(keys: Keys, shapes: Shapes, file: str, main: SplitName) -> Keys:
    """Checks the arrays of each split against each other, and drops a split that is empty."""
    for roles in keys.values():
        samples = roles["samples"]
        for key in roles.values():
            if shapes[key][:1] != shapes[samples][:1]:
                raise UserError(
                    f"In {file}, '{samples}' has shape {shapes[samples]} and '{key}' "
                    f"{shapes[key]}. Their first axes must both count the samples."
                )
    kept = {split: one for split, one in keys.items() if shapes[one["samples"]][:1] != (0,)}
    if main not in kept:
        raise UserError(f"'{keys[main]['samples']}' of {file} is empty. Save some samples.")
    return kept


def _assign_keys(
    shapes: Shapes, label: str | None, file: str, main: SplitName
) -> tuple[Keys, dict[str, str]]:
    """Gives each array its split (`main` if it names none) and role, and the lists of names."""
    found: dict[SplitName, dict[str, list[str]]] = {}
    wanted = None if label is None else _parse(label)[1]
    for key in shapes:
        split, stem = _parse(key)
        role = "labels" if stem == wanted else _role_of(stem)
        if role and (role != "labels" or wanted in (None, stem)):
            found.setdefault(split or main, {}).setdefault(role, []).append(key)
    if label is not None and main == "train" and not any("labels" in one for one in found.values()):
        raise UserError(f"{file} has no array '{label}'. Give --label one of {listed([*shapes])}.")
    if shapes and all(re.fullmatch(r"arr_\d+", key) for key in shapes):
        return {main: _by_position(shapes, label, file)}, {}

    train = found.get(main, {})
    counts = {shapes[key][:1] for key in train.get("samples", [])}
    name_lists: dict[str, str] = {}
    for role, pattern in _NAME_LISTS.items():
        for key in shapes:
            if re.fullmatch(pattern, _plain(key)) and shapes[key][:1] not in counts:
                name_lists.setdefault(role, key)
                if key in train.get(role, []):
                    train[role].remove(key)
    if wanted and any(_role_of(stem) == "labels" for stem in _stems(shapes, counts) - {wanted}):
        name_lists.pop("labels", None)  # It may name the other labels' classes
    keys: Keys = {}
    for split, roles in {main: train, **found}.items():
        needed = ["samples", "labels"]
        if split != "train" and "samples" in roles and "labels" not in roles:
            needed = ["samples"]  # a competition's test set, which the caller leaves out
        elif any(others.get("domains") for others in found.values()):
            needed.append("domains")
        if "splits" in roles and len(found) == 1:
            needed.append("splits")
        keys[split] = {
            role: _only(roles.get(role, []), split, role, shapes, file) for role in needed
        }
    return keys, name_lists


def _stems(shapes: Shapes, counts: set[tuple[int, ...]]) -> set[str]:
    return {_parse(key)[1] for key, shape in shapes.items() if shape[:1] in counts}


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key.casefold())


def _role_of(stem: str) -> str | None:
    return next((role for role, words in _ROLES.items() if re.fullmatch(words, stem)), None)


def _parse(key: str) -> tuple[SplitName | None, str]:
    """The split that a key names, and the rest of the key."""
    plain = _plain(key)
    readings = [
        (bool(_role_of(stem)), word in words_of(key), len(word), word, stem)
        for word in SPLIT_WORDS
        if (match := re.fullmatch(rf"{word}(?:set)?(.*)|(.+){word}(?:set)?", plain))
        for stem in [match[1] or match[2] or "data"]
    ]
    if readings and not _role_of(plain):
        has_role, stands_alone, length, word, stem = max(readings)
        # The short spellings also begin and end ordinary words, such as "texture".
        if has_role or stands_alone or length > 4 or word == "test":
            return SPLIT_WORDS[word], stem
    return None, plain


def _only(candidates: list[str], split: str, role: str, shapes: Shapes, file: str) -> str:
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        hint = "Choose one with --label." if role == "labels" else "Save only one of them."
        raise UserError(f"In {file}, {listed(candidates)} could each be the {split} {role}. {hint}")
    example = {"samples": "x", "labels": "y", "domains": "domain"}[role]
    hint = ", or choose it with --label" if role == "labels" else ""
    raise UserError(
        f"{file} has no array of {split} {role} among {listed([*shapes], 12) or 'no arrays'}. "
        f"Name one '{example}_{split}'{hint}."
    )


def _by_position(shapes: Shapes, label: str | None, file: str) -> dict[str, str]:
    """What np.savez makes of arrays given without names. Only a pair is beyond doubt."""
    if len(shapes) == 2:
        samples, labels = sorted(shapes, key=lambda key: (key == label, -len(shapes[key])))
        if label == labels or len(shapes[samples]) > len(shapes[labels]):
            return {"samples": samples, "labels": labels}
        if shapes[labels][1:] == (1,) != shapes[samples][1:]:
            return {"samples": samples, "labels": labels}
    raise UserError(
        f"The arrays of {file} have no names ({listed([*shapes])}), so their roles are unclear. "
        "Name them: np.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)."
    )
