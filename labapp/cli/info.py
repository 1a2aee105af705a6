"""`labapp info`."""

from labapp.cli import options, output


def run_command(path: options.File, as_json: options.Json = False) -> None:
    """Summarise a dataset, even one that is still being written, a result or a calibration."""
    from labapp.storage import calibrations, hdf5, results
    from labapp.storage.dataset import Dataset

    with hdf5.translate_read_errors(path):
        file_format = hdf5.read_format(path)
        if file_format == results.FORMAT:
            summary = results.read_summary(path)
        elif file_format == calibrations.FORMAT:
            summary = {"file": path, **calibrations.read_calibration(path).get_summary()}
        else:
            with Dataset(path) as dataset:
                summary = dataset.get_summary()
    output.print_summary(summary, as_json)
