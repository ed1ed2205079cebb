// Train on frames that are already in memory, one step at a time.
//
//     c++ -std=c++17 steps.cpp $(pkg-config --cflags --libs whet) -o steps
//     ./steps [MODEL]
#include "frames.hpp"

#include <iostream>

namespace
{

double train_step(whet::Trainer &trainer, std::mt19937 &random)
{
    constexpr int batch_size = 16;
    std::vector<Frame> frames;
    std::vector<whet::Image> images;
    std::vector<std::int32_t> labels;
    frames.reserve(batch_size);
    for (int i = 0; i < batch_size; i++) {
        const Frame &frame = frames.emplace_back(i % 2 == 1, random);
        images.push_back(frame.image());
        labels.push_back(frame.label());
    }
    return trainer.step(images, labels).loss;
}

void run(const char *source)
{
    const whet::Device device("auto");
    std::mt19937 random;
    whet::Trainer trainer(model_for_frames(source), device);
    for (int step = 1; step <= 40; step++) {
        const double loss = train_step(trainer, random);
        if (step % 10 == 0)
            std::cout << "step " << step << ": loss " << loss << '\n';
    }

    whet::Predictor predictor(trainer.snapshot(), device);
    for (const bool scratched : {false, true})
        std::cout << "a " << (scratched ? "scratched" : "good") << " frame looks "
                  << predictor.run(Frame(scratched, random).image()).best().label << '\n';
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
