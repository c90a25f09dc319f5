"""Damage to the JSON of a model's file."""

import contextlib
import io
import zipfile

import plait

ODD_VALUES = [None, True, -1, 0, 1, 3, 2**31, -(2**62), 0.5, "", "x", [], [[]], [0, -7], {}]


def with_one_value_changed(document, rng):
    places = []

    def walk(value):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in keys:
            places.append((value, key))
            if isinstance(value[key], dict | list):
                walk(value[key])

    walk(document)
    if places:
        owner, key = places[rng.integers(len(places))]
        owner[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    return document


def zipped(entries):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as writer:
        for name, data in entries.items():
            writer.writestr(name, data)
    return file.getvalue()


def survives(file, *inputs):
    """Whether the file gives results. Anything but that or a plait.Error fails the test."""
    with contextlib.suppress(plait.Error):
        return plait.load(file)(*inputs) is not None
    return False
