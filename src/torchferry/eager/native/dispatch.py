"""The tables by which c/api.c finds an entry, and by which Python learns what entries take."""

from collections.abc import Sequence

from torchferry.eager.native.families import Entry
from torchferry.kernels.isa import ISAS, Isa
from torchferry.kernels.microkernels import indented


def units(entries: Sequence[Entry]) -> dict[str, str]:
    names = [entry.name for entry in entries]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"more than one entry is named {', '.join(repeated)}")
    tables = {f"entries_{isa.name}.c": _table(entries, isa) for isa in ISAS}
    return {"catalogue.h": _catalogue(entries), **tables}


def _catalogue(entries: Sequence[Entry]) -> str:
    texts, rows = [], []
    for entry in entries:
        kinds = [parameter.kind for parameter in entry.parameters]
        arrays = sum(one.is_array << place for place, one in enumerate(entry.parameters))
        texts.append(f'"{" ".join([entry.name, *kinds])}\\n"')
        rows.append(f"{{{arrays}ull, {len(kinds)}, {int(entry.takes_launch)}}},")
    most = max(len(entry.parameters) for entry in entries)
    return indented(
        [
            f"#define MOST_WORDS {most}",
            "static const char catalogue[] = {",
            *texts,
            "};",
            "static const signature signatures[] = {",
            *rows,
            "};",
        ]
    )


def _table(entries: Sequence[Entry], isa: Isa) -> str:
    microkernels = f"tf_microkernels_{isa.name}"
    lines = [
        *(f"int {entry.symbol(isa)}(tf_launch *launch);" for entry in entries),
        "static const tf_kernel entries[] = {",
        *(f"{entry.symbol(isa)}," for entry in entries),
        "};",
        f"extern const tf_microkernels {microkernels};",
        f"const tf_variant tf_variants_{isa.name}[] = {{",
        f'{{"{isa.name}", entries, &{microkernels}, NULL, 0}},',
        "};",
    ]
    return isa.unit(indented(lines))
