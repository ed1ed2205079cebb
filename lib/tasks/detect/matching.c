/* Greedy matching, as pycocotools does it. Each detection in turn takes the free object of its
 * class that it overlaps most. It takes one that does not count only if no other is near enough,
 * and is then passed over itself. A crowd stays free. */
#include "tasks/detect/matching.h"

#include "tasks/detect/boxes.h"

static bool is_in_range(double area, int range)
{
    static const double bounds[WH_SIZE_RANGES][2] = {
        {0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}};
    return area >= bounds[range][0] && area <= bounds[range][1];
}

bool wh_counts_in_range(const wh_object *object, int range)
{
    return object->kind == WHET_BOX_ORDINARY && is_in_range(object->area, range);
}

/* An object that a detection may match at some level. */
typedef struct neighbour {
    const wh_object *object;
    double overlap;
    uint64_t *taken; /* bits as in wh_outcome */
} neighbour;

static size_t list_neighbours(neighbour *near, const wh_detection *detection,
                              const wh_annotation *truth, uint64_t *taken)
{
    size_t count = 0;
    for (size_t i = 0; i < truth->object_count; i++) {
        const wh_object *object = &truth->objects[i];
        if ((float)truth->model_classes[object->label] != detection->class)
            continue;
        double overlap =
            object->kind == WHET_BOX_CROWD
                ? wh_intersection(detection->box, object->box) / wh_box_area(detection->box)
                : wh_iou(detection->box, object->box);
        if (overlap >= 0.5)
            near[count++] = (neighbour){object, overlap, &taken[i]};
    }
    return count;
}

/* Of equal overlaps the last wins. NULL if none is near enough. */
static const neighbour *choose(const neighbour *near, size_t count, int range, int level)
{
    const neighbour *best[2] = {NULL, NULL}; /* by whether the object counts */
    /* NumPy's linspace, to the last bit. */
    double least = level == WH_IOU_LEVELS - 1 ? 0.95 : 0.5 + level * ((0.95 - 0.5) / 9);
    for (size_t i = 0; i < count; i++) {
        const neighbour **rival = &best[wh_counts_in_range(near[i].object, range)];
        bool is_free = near[i].object->kind == WHET_BOX_CROWD ||
                       !(*near[i].taken & wh_outcome_bit(range, level));
        if (is_free && near[i].overlap >= (*rival ? (*rival)->overlap : least))
            *rival = &near[i];
    }
    return best[true] ? best[true] : best[false];
}

static wh_outcome match(const wh_detection *detection, const neighbour *near, size_t count)
{
    uint64_t counted = 0;
    uint64_t matched = 0;
    for (int range = 0; range < WH_SIZE_RANGES; range++) {
        for (int level = 0; level < WH_IOU_LEVELS; level++) {
            const neighbour *chosen = choose(near, count, range, level);
            uint64_t bit = wh_outcome_bit(range, level);
            if (chosen)
                *chosen->taken |= bit;
            if (chosen ? wh_counts_in_range(chosen->object, range)
                       : is_in_range(wh_box_area(detection->box), range))
                counted |= bit;
            matched |= chosen ? bit : 0;
        }
    }
    return (wh_outcome){detection->score, detection->class, (double)counted, (double)matched};
}

whet_status wh_match_detections(wh_outcome *outcomes, const wh_detection *detections, size_t count,
                                const wh_annotation *truth)
{
    neighbour *near = wh_allocate(truth->object_count + 1, sizeof *near);
    uint64_t *taken = near ? wh_allocate(truth->object_count + 1, sizeof *taken) : NULL;
    whet_status status = taken ? WHET_OK : WHET_OUT_OF_MEMORY;
    for (size_t i = 0; taken && i < count; i++)
        outcomes[i] =
            match(&detections[i], near, list_neighbours(near, &detections[i], truth, taken));
    free(near);
    free(taken);
    return status;
}
