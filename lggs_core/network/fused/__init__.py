"""The regulariser's fast CPU kernels: matrix products by oneDNN or MKL, and all between them in Numba."""
