"""The IR of routines is kept on disk, so it has to be the same in every process."""

import json
import os
import subprocess
import sys

from relight.native.llvm import cache, jit
from relight.native.routines import translations

LIST_EVERY_MODULE = """
import importlib, json, pkgutil
import relight.native
from relight.native.routines import definitions
for found in pkgutil.walk_packages(relight.native.__path__, "relight.native."):
    importlib.import_module(found.name)
digests = {name: definitions._module_code(name)._digest for name in definitions._SHARED}
translated = [name for name, all_ in definitions._SHARED.items() if any(r._versions for r in all_)]
print(json.dumps([digests, translated]))
"""
KEPT = object()


def listed(folder):
    environment = {**os.environ, "RELIGHT_CACHE_DIR": str(folder)}
    command = [sys.executable, "-c", LIST_EVERY_MODULE]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=-1).stdout)


def test_a_second_process_translates_nothing_and_gets_what_a_third_would(tmp_path):
    (first, translated), warm, fresh = (listed(tmp_path / name) for name in "aab")
    assert "relight.native.cpython.entry" in translated
    assert warm == [first, []]
    assert fresh[0] == first


def test_an_entry_is_for_these_sources_and_names_its_addresses(monkeypatch):
    listing = jit.Listing(["f"], lambda: "text\nmore", "digest", True, [id(KEPT), id(None)], {})
    monkeypatch.setattr(translations, "_stamp", lambda: "one")
    translations.write("relight.kept", listing, [__name__])
    kept = translations.read("relight.kept", None)
    assert kept.text() == "text\nmore" and kept._replace(text=listing.text) == listing
    translations.write("relight.nameless", listing, [])
    assert cache.read(translations._key("relight.nameless")) is None
    monkeypatch.setattr(translations, "_stamp", lambda: "another")
    assert translations.read("relight.kept", None) is None
