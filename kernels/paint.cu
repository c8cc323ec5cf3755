// Stripes and rings in windows. The definition, with shapes, is in paint.py.

#define HALF_TURN 0x8000u

extern "C" __global__ void paint(float* target, const float* source, const int* targets,
                                 const int* sources, const int* starts, const int* sizes,
                                 const int* windows, const int* waves, const int* rings,
                                 const float* colours, i64 planes, int channels, int height,
                                 int width) {
    const int area = height * width;
    PLANE_LOOP(plane, pixel, planes, area) {
        const unsigned image = plane / channels, channel = plane % channels;
        float value = source[((i64)sources[image] * channels + channel) * area + pixel];
        for (int stroke = starts[image]; stroke < starts[image] + sizes[image]; ++stroke) {
            const int *window = windows + 4 * stroke, *wave = waves + 3 * stroke;
            // Above or left of the window these wrap round, and so fail the test too.
            const unsigned y = pixel / width - window[0], x = pixel % width - window[1];
            if (y < (unsigned)window[2] && x < (unsigned)window[3]) {
                const float colour = colours[stroke * channels + channel];
                const int* ring = rings + 3 * stroke;
                const float down = (int)y - ring[1], across = (int)x - ring[2];
                const int outward = sqrtf(down * down + across * across) * ring[0];
                const unsigned phase = wave[0] * y + wave[1] * x + wave[2] + outward;
                value = phase & HALF_TURN ? -colour : colour;
            }
        }
        target[((i64)targets[image] * channels + channel) * area + pixel] = value;
    }
}
