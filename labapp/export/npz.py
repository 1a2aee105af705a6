"""NumPy's archive of arrays."""

import zipfile

from numpy.lib import format as npy

from labapp.export.source import ExportSource, LazyStack
from labapp.storage.atomic_write import OutputFile


def write_file(source: ExportSource, output: OutputFile) -> None:
    """Write an uncompressed archive, streaming the stacks row by row."""
    arrays = source.collect_variables()
    size_bytes = sum(array.nbytes for array in arrays.values())
    with output.write(size_bytes) as path, zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, LazyStack):
                    header = {"descr": array.dtype.str, "fortran_order": False}
                    npy.write_array_header_1_0(member, header | {"shape": array.shape})
                    member.writelines(row.tobytes() for row in array)
                else:
                    npy.write_array(member, array, allow_pickle=False)
