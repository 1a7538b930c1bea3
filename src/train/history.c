/* Scores as text and as JSON. */
#include "train/history.h"

const char *score_describe(Score score, Arena *arena) {
    if (isnan(score.accuracy)) return arena_printf(arena, "loss %.4f", score.loss);
    return arena_printf(arena, "loss %.4f, accuracy %.1f%%", score.loss, 100 * score.accuracy);
}

const char *history_describe(const History *history, const Epoch *epoch, Arena *arena) {
    const char *scores = score_describe(epoch->training, arena);
    if (history->validates)
        scores = arena_printf(arena, "%s; validation %s", scores, score_describe(epoch->validation, arena));
    return arena_printf(arena, "epoch %d/%d: %s; %.2f ms a step", epoch->number, history->planned, scores,
                        1e3 * epoch->median_step_seconds);
}

static json_t *epoch_json(const Epoch *epoch) {
    json_t *json = json_object();
    json_put(json, "loss", json_finite(epoch->training.loss));
    json_put(json, "accuracy", json_finite(epoch->training.accuracy));
    json_put(json, "validation_loss", json_finite(epoch->validation.loss));
    json_put(json, "validation_accuracy", json_finite(epoch->validation.accuracy));
    json_put(json, "median_step_ms", json_real(1e3 * epoch->median_step_seconds));
    return json;
}

void history_write(const History *history, Report *report, Arena *arena) {
    FILE *text = report_open(report, REPORT_TEXT);
    json_t *epochs = json_array();
    for (int i = 0; i < history->epochs.count; i++) {
        document_line(text, "%s", history_describe(history, &history->epochs.items[i], arena));
        json_array_append_new(epochs, epoch_json(&history->epochs.items[i]));
    }

    json_t *root = json_object();
    json_put(root, "epochs", epochs);
    document_json(report_open(report, REPORT_JSON), root);
    report->missed = history->epochs.count < history->planned;
}
