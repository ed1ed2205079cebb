// The least that a program needs: open a model, and classify some photos. CMakeLists.txt builds it.
//
//     ./classify tuned new.jpg
#include <iostream>
#include <whet/whet.hpp>

int main(int argc, char **argv)
{
    if (argc < 3) {
        std::cerr << "usage: " << argv[0] << " MODEL IMAGE...\n";
        return 2;
    }
    try {
        whet::Predictor predictor(whet::Model(argv[1]), whet::Device("auto"));
        for (int i = 2; i < argc; i++) {
            const whet_prediction best = predictor.run(whet::Image::load(argv[i])).best();
            std::cout << argv[i] << ": " << best.label << " (" << best.score << ")\n";
        }
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
