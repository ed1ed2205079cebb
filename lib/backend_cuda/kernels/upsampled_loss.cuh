// The cross-entropy of logits that are widened as they are read, and its gradient. Neighbouring
// threads read the same logits, so the cache serves most loads.

// A tap of weight 0 adds nothing, even if its logit is infinite.
__device__ inline float weighted(float weight, float logit)
{
    return weight == 0 ? 0 : weight * logit;
}

__device__ inline int start_of_line(const wh_loss_arguments &sizes, unsigned line)
{
    return line / sizes.height * sizes.strides[0] + line % sizes.height * sizes.strides[2];
}

// A thread takes a pixel. Its softmax is online: the sum is rescaled whenever the maximum rises.
template <typename T>
__device__ void upsampled_loss(const wh_loss_arguments &sizes, const T *__restrict__ x,
                               const float *__restrict__ across, const float *__restrict__ labels,
                               float *losses, float *log_sums)
{
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= sizes.count)
        return;
    across += 3 * (index % sizes.pixels);
    x += start_of_line(sizes, index / sizes.pixels) + (int)across[0] * sizes.strides[3];
    const float left = across[1];
    const float right = across[2];
    const float label = labels[index];
    const auto logit_of = [&](int channel) {
        const int place = channel * sizes.strides[1];
        return weighted(left, widen(x[place])) +
               weighted(right, widen(x[place + sizes.strides[3]]));
    };
    float largest = -0x1p127f;
    float sum = 0;
#pragma unroll 4
    for (int channel = 0; channel < sizes.classes; channel++) {
        const float logit = logit_of(channel);
        const float ratio = __expf(-fabsf(logit - largest));
        sum = logit > largest ? sum * ratio + 1 : sum + ratio;
        largest = fmaxf(largest, logit);
    }
    const float log_sum = logf(sum);
    losses[index] = label >= 0 && label < sizes.classes ? largest - logit_of(label) + log_sum : 0;
    log_sums[index] = largest + log_sum;
}

// A thread takes some classes at one place in the logits, and visits the pixels that draw on it.
// Each of those has its other tap on the place's left or right.
template <typename T>
__device__ void
upsampled_loss_gradient(const wh_loss_arguments &sizes, const T *__restrict__ x,
                        const float *__restrict__ across, const float *__restrict__ labels,
                        const float *__restrict__ log_sums, const float *__restrict__ dy,
                        const float *__restrict__ back, float *dx)
{
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= sizes.count)
        return;
    const unsigned parts = (sizes.classes + WH_LOSS_CLASSES - 1) / WH_LOSS_CLASSES;
    const int first = index % parts * WH_LOSS_CLASSES;
    const int column = index / parts % sizes.width;
    const unsigned line = index / parts / sizes.width;
    const int start = start_of_line(sizes, line) + column * sizes.strides[3];
    float own[WH_LOSS_CLASSES];
    float left[WH_LOSS_CLASSES];
    float right[WH_LOSS_CLASSES];
    float sums[WH_LOSS_CLASSES] = {};
#pragma unroll
    for (int i = 0; i < WH_LOSS_CLASSES; i++) {
        const int place = start + min(first + i, sizes.classes - 1) * sizes.strides[1];
        own[i] = widen(x[place]);
        left[i] = widen(x[column > 0 ? place - sizes.strides[3] : place]);
        right[i] = widen(x[column < sizes.width - 1 ? place + sizes.strides[3] : place]);
    }
    back += column * (1 + sizes.taps);
    const int first_pixel = back[0];
#pragma unroll 2
    for (int tap = 0; tap < sizes.taps; tap++) {
        const float *taps = across + 3 * (first_pixel + tap);
        const unsigned pixel = line * sizes.pixels + first_pixel + tap;
        const float weight = back[1 + tap];
        const bool looks_right = taps[0] == column;
        const float other = looks_right ? taps[2] : taps[1];
        const float label = labels[pixel];
        const float log_sum = log_sums[pixel];
        const float factor = weight * dy[pixel];
        if (weight == 0 || label < 0 || label >= sizes.classes)
            continue;
        const int target = (int)label - first;
#pragma unroll
        for (int i = 0; i < WH_LOSS_CLASSES; i++) {
            const float logit = weight * own[i] + weighted(other, looks_right ? right[i] : left[i]);
            sums[i] += factor * (__expf(logit - log_sum) - (i == target));
        }
    }
#pragma unroll
    for (int i = 0; i < WH_LOSS_CLASSES; i++)
        if (first + i < sizes.classes)
            dx[start + (first + i) * sizes.strides[1]] = sums[i];
}
