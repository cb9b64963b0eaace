"""Takes archives apart and puts them together, without torch."""

import io
import zipfile


def records_of(archive):
    """The contents of an archive, by their names below its top folder."""
    with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
        return {name.partition("/")[2]: zipped.read(name) for name in zipped.namelist()}


def zipped(records, compression=zipfile.ZIP_STORED, folder="model/"):
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w", compression) as archive:
        for name, data in records.items():
            archive.writestr(zipfile.ZipInfo(folder + name), data, compression)
    return result.getvalue()
