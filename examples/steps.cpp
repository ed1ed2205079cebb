// Steps: train on frames that are already in memory, one step at a time, from C++.
//
//     c++ -std=c++17 steps.cpp $(pkg-config --cflags --libs whet) -o steps
//     ./steps [MODEL]
#include <cstdint>
#include <iostream>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>
#include <whet/whet.h>

namespace
{

constexpr int side = 32;
constexpr int batch_size = 16;

void check(whet_status status)
{
    if (status != WHET_OK)
        throw std::runtime_error(whet_last_error());
}

// Calls a function that makes a handle, and owns what it made.
template <typename Handle, typename Make, typename... Arguments>
auto own(void (*free)(Handle *), Make make, Arguments... arguments)
{
    Handle *handle = nullptr;
    check(make(&handle, arguments...));
    return std::unique_ptr<Handle, void (*)(Handle *)>(handle, free);
}

// Stands in for a camera: a noisy BGR frame, with a bright line across it if it is scratched.
std::vector<std::uint8_t> capture(bool scratched, std::mt19937 &random)
{
    std::vector<std::uint8_t> pixels(size_t{3} * side * side);
    size_t line = 4 + random() % (side - 8);
    for (size_t i = 0; i < pixels.size(); i++)
        pixels[i] = (scratched && i / 3 / side == line ? 220 : 80) + random() % 32;
    return pixels;
}

whet_image describe(const std::vector<std::uint8_t> &pixels)
{
    whet_image image{};
    image.data = pixels.data();
    image.width = side;
    image.height = side;
    image.format = WHET_PIXEL_BGR;
    image.dtype = WHET_U8;
    return image;
}

double train_step(whet_trainer *trainer, std::mt19937 &random)
{
    std::vector<std::vector<std::uint8_t>> frames(batch_size);
    std::vector<whet_image> images(batch_size);
    std::vector<std::int32_t> labels(batch_size);
    for (int i = 0; i < batch_size; i++) {
        labels[i] = i % 2;
        frames[i] = capture(labels[i] == 1, random);
        images[i] = describe(frames[i]);
    }
    whet_tensor targets{};
    targets.data = labels.data();
    targets.dtype = WHET_I32;
    targets.rank = 1;
    targets.shape[0] = batch_size;

    whet_batch batch;
    whet_batch_init(&batch, sizeof batch);
    batch.images = images.data();
    batch.image_count = images.size();
    batch.targets = &targets;
    whet_step step;
    whet_step_init(&step, sizeof step);
    check(whet_trainer_step(trainer, &batch, &step));
    return step.loss;
}

void run(const char *source)
{
    const char *const classes[] = {"good", "scratched"};
    auto device = own(whet_device_free, whet_device_open, "auto", nullptr);
    auto base = own(whet_model_free, whet_model_open, source, nullptr);
    auto model = own(whet_model_free, whet_model_adapt, base.get(), classes, 2, WHET_HEAD_NEW, 0);

    whet_preprocessing preprocessing;
    whet_preprocessing_init(&preprocessing, sizeof preprocessing);
    check(whet_model_get_preprocessing(model.get(), &preprocessing));
    preprocessing.width = side;
    preprocessing.height = side;
    preprocessing.fit = WHET_FIT_STRETCH;
    check(whet_model_set_preprocessing(model.get(), &preprocessing));

    std::mt19937 random;
    auto trainer = own(whet_trainer_free, whet_trainer_create, model.get(), device.get(), nullptr);
    for (int step = 1; step <= 40; step++) {
        double loss = train_step(trainer.get(), random);
        if (step % 10 == 0)
            std::cout << "step " << step << ": loss " << loss << '\n';
    }

    auto tuned = own(whet_model_free, whet_trainer_snapshot, trainer.get());
    auto predictor =
        own(whet_predictor_free, whet_predictor_create, tuned.get(), device.get(), nullptr);
    for (bool scratched : {false, true}) {
        auto frame = capture(scratched, random);
        whet_image image = describe(frame);
        const whet_result *result = nullptr;
        whet_prediction best;
        check(whet_predictor_run_images(predictor.get(), &image, 1, &result));
        check(whet_result_top(result, 0, &best, 1));
        std::cout << "a " << classes[scratched] << " frame looks " << best.label << '\n';
    }
}

} // namespace

int main(int argc, char **argv)
{
    try {
        run(argc > 1 ? argv[1] : "resnet18");
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
