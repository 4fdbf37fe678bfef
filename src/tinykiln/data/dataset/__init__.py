"""The canonical dataset: one HDF5 file, whatever the source was."""
