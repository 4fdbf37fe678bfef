"""What every part may use: errors, notices, other programs, file names and HDF5 files."""
