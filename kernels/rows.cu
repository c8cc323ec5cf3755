// A copy of chosen rows to chosen places. The definition is in rows.py.

extern "C" __global__ void copy_rows(float* target, const float* source, const int* targets,
                                     const int* sources, i64 count, int size) {
    PLANE_LOOP(row, i, count, size) {
        target[(i64)targets[row] * size + i] = source[(i64)sources[row] * size + i];
    }
}
