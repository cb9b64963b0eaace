"""Takes archives apart and puts them together, without torch."""

import io
import struct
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


def handwritten(body="return x", *, members="", state=b"}", constants=b")", before="", **records):
    """An archive with the lines of `body` as `forward`, and pickles of the given opcodes.

    `members` are further lines of the class, and `before` is code above it.
    """
    lines = [
        *before.splitlines(),
        "class Model(Module):",
        *(f"  {line}" for line in members.splitlines()),
        "  def forward(self: __torch__.Model, x: Any) -> Any:",
        *(f"    {line}" for line in body.splitlines()),
    ]
    standard = {
        "version": "10\n",
        "code/__torch__.py": "\n".join(lines) + "\n",
        "constants.pkl": b"\x80\x02" + constants + b".",
        "data.pkl": b"\x80\x02c__torch__\nModel\n)\x81" + state + b"b.",
    }
    return zipped(standard | records)


def text(string):
    return b"X" + struct.pack("<I", len(string.encode())) + string.encode()


def integer(number):
    return b"\x8a\x08" + struct.pack("<q", number)


def holding(opcodes, type_="Any", body="return x", **records):
    """An archive with one attribute, `held`."""
    state = b"}" + text("held") + opcodes + b"s"
    return handwritten(body, members=f"held : {type_}", state=state, **records)


def rewritten(archive, changes):
    """`archive` with each named record passed through a function, or with None, removed."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            change = changes.get(name.partition("/")[2], lambda data: data)
            if change:
                new.writestr(name, change(old.read(name)))
    return result.getvalue()


def elif_chain(count, last="y = -1"):
    """A body for `handwritten`, nested as PyTorch prints it. It gives the square of an int."""
    lines = ["n = unchecked_cast(int, x)"]
    for level in range(count):
        margin = " " * level
        lines += [f"{margin}if torch.eq(n, {level}):", f"{margin} y = {level**2}", f"{margin}else:"]
    return "\n".join([*lines, " " * count + last, "return y"])
