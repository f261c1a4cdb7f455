from invarep.io import ReadOptions, TableFile


def open_table(path, options=None, *, hints=None, **typing):
    return TableFile(path, options or ReadOptions(), hints).table(**typing)


def read_header(path):
    return TableFile(path, ReadOptions()).header
