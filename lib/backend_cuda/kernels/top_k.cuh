// Three ways to find the largest k of a line, for prebuilt.cu. All give the same order.

// A thread per line: an insertion sort that keeps only the best k. A NaN ranks above every number.
template <typename T>
__device__ void top_k(const wh_top_k_arguments &top, const T *x, float *values, int *indices)
{
    unsigned line = blockIdx.x * blockDim.x + threadIdx.x;
    if (line >= top.lines)
        return;
    x += line / top.inner * top.size * top.inner + line % top.inner;
    values += line / top.inner * top.k * top.inner + line % top.inner;
    indices += line / top.inner * top.k * top.inner + line % top.inner;
    for (int i = 0; i < top.size; i++) {
        float value = widen(x[i * top.inner]);
        int place = min(i, top.k);
        for (; place > 0; place--) {
            float held = values[(place - 1) * top.inner];
            if (value <= held || held != held)
                break;
            if (place < top.k) {
                values[place * top.inner] = held;
                indices[place * top.inner] = indices[(place - 1) * top.inner];
            }
        }
        if (place < top.k) {
            values[place * top.inner] = value;
            indices[place * top.inner] = i;
        }
    }
}

// A thread per element, which counts those that rank above it, and gives up once there are k. The
// order is top_k's, with ties by position, so each rank is taken once.
template <typename T>
__device__ void top_k_by_rank(const wh_top_k_arguments &top, const T *x, float *values,
                              int *indices)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= top.lines * top.size)
        return;
    const int column = index % top.inner;
    const int own = index / top.inner % top.size;
    const int plane = index / top.inner / top.size;
    const float value = widen(x[index]);
    x += plane * top.size * top.inner + column;
    int rank = 0;
    for (int first = 0; first < top.size && rank < top.k; first += 16) {
#pragma unroll
        for (int i = first; i < first + 16; i++) {
            const float other = widen(x[min(i, top.size - 1) * top.inner]);
            const bool ties = other == value || (other != other && value != value);
            rank += i < top.size && (ties ? i < own : other > value || other != other);
        }
    }
    if (rank < top.k) {
        values[(plane * top.k + rank) * top.inner + column] = value;
        indices[(plane * top.k + rank) * top.inner + column] = own;
    }
}

// Larger for an element that ranks higher: its value's bits in an order that rises, then its place
// counted from the end.
__device__ inline unsigned long long ranking_key(float value, int place, int size, int place_bits)
{
    const unsigned bits = __float_as_uint(value == 0 ? 0 : value);
    const unsigned rising = value != value ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
    return (unsigned long long)rising << place_bits | (size - 1 - place);
}

// The sum of the values of this thread and of all before it in the block.
__device__ inline int running_total(int value, int *warp_totals)
{
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int gap = 1; gap < 32; gap *= 2) {
        const int earlier = __shfl_up_sync(~0u, value, gap);
        value += lane >= gap ? earlier : 0;
    }
    if (lane == 31)
        warp_totals[threadIdx.x / 32] = value;
    __syncthreads();
    int before = lane < threadIdx.x / 32 ? warp_totals[lane] : 0;
#pragma unroll
    for (int gap = 1; gap < 32; gap *= 2)
        before += __shfl_xor_sync(~0u, before, gap);
    return value + before;
}

// Radix selection, with a block per line. Each round counts the next digit of the keys that are
// still in doubt, until few more than k remain. Those are then ranked against each other.
template <typename T>
__device__ void top_k_by_selection(const wh_top_k_arguments &top, const T *x, float *values,
                                   int *indices)
{
    constexpr int DIGIT_BITS = 10;
    static_assert(1 << DIGIT_BITS == WH_SELECT_THREADS, "a thread for each digit");
    __shared__ unsigned long long kept[WH_SELECT_THREADS];
    __shared__ int counts[WH_SELECT_THREADS];
    __shared__ int warp_totals[32];
    __shared__ int border[3]; // the k-th key's digit, the keys above that, and those with it
    __shared__ int kept_count;
    const int thread = threadIdx.x;
    const int place_bits = 32 - __clz(top.size);
    const int enough = min(top.k + max(top.k / 2, 128), WH_SELECT_THREADS);
    x += blockIdx.x / top.inner * top.size * top.inner + blockIdx.x % top.inner;

    unsigned long long prefix = 0;
    int shift = 32 + place_bits;
    for (int above = 0, doubtful = top.size; above + doubtful > enough;) {
        const int bits = min(shift, DIGIT_BITS);
        shift -= bits;
        counts[thread] = 0;
        __syncthreads();
#pragma unroll 8
        for (int i = thread; i < top.size; i += WH_SELECT_THREADS) {
            const unsigned long long start =
                ranking_key(widen(x[i * top.inner]), i, top.size, place_bits) >> shift;
            if (start >> bits == prefix)
                atomicAdd(&counts[start & ((1 << bits) - 1)], 1);
        }
        __syncthreads();
        const int digit = WH_SELECT_THREADS - 1 - thread;
        const int own = counts[digit];
        const int through = above + running_total(own, warp_totals);
        if (through >= top.k && through - own < top.k) {
            border[0] = digit;
            border[1] = through - own;
            border[2] = own;
        }
        __syncthreads();
        prefix = prefix << bits | border[0];
        above = border[1];
        doubtful = border[2];
    }

    if (thread == 0)
        kept_count = 0;
    __syncthreads();
#pragma unroll 8
    for (int i = thread; i < top.size; i += WH_SELECT_THREADS) {
        const unsigned long long key =
            ranking_key(widen(x[i * top.inner]), i, top.size, place_bits);
        if (key >> shift >= prefix)
            kept[atomicAdd(&kept_count, 1)] = key;
    }
    __syncthreads();
    if (thread >= kept_count)
        return;
    const unsigned long long key = kept[thread];
    int rank = 0;
#pragma unroll 8
    for (int i = 0; i < kept_count; i++)
        rank += kept[i] > key;
    const int place = top.size - 1 - (int)(key & ((1u << place_bits) - 1));
    const int to = (blockIdx.x / top.inner * top.k + rank) * top.inner + blockIdx.x % top.inner;
    if (rank < top.k) {
        values[to] = widen(x[place * top.inner]);
        indices[to] = place;
    }
}
