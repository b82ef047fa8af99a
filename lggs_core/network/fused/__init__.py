"""The regulariser's fast form on a CPU: matrix products by oneDNN or MKL, and all between them in Numba."""
