// Stands in for a camera in the examples that train.
#ifndef EXAMPLES_FRAMES_HPP
#define EXAMPLES_FRAMES_HPP

#include <cstdint>
#include <random>
#include <vector>
#include <whet/whet.hpp>

// A noisy BGR frame, with a bright line across it if it is scratched.
class Frame
{
  public:
    static constexpr int side = 64;

    Frame(bool scratched, std::mt19937 &random)
        : scratched_(scratched), pixels_(size_t{3} * side * side)
    {
        const size_t line = 4 + random() % (side / 2 - 8);
        for (size_t i = 0; i < pixels_.size(); i++)
            pixels_[i] = (scratched && i / 3 / side / 2 == line ? 220 : 80) + random() % 32;
    }

    // 0 for good, 1 for scratched.
    std::int32_t label() const
    {
        return scratched_;
    }

    whet::Image image() const
    {
        whet::Image view;
        view.data = pixels_.data();
        view.width = side;
        view.height = side;
        view.format = WHET_PIXEL_BGR;
        view.dtype = WHET_U8;
        return view;
    }

  private:
    bool scratched_;
    std::vector<std::uint8_t> pixels_;
};

// Opens a model, and gives it the frames' size and classes.
inline whet::Model model_for_frames(const char *source)
{
    whet::Model model = whet::Model(source).adapt({"good", "scratched"}, WHET_HEAD_NEW);
    whet::Preprocessing preprocessing = model.preprocessing();
    preprocessing.width = Frame::side;
    preprocessing.height = Frame::side;
    preprocessing.fit = WHET_FIT_STRETCH;
    model.set_preprocessing(preprocessing);
    return model;
}

#endif
