from hetero.record.ranking import by_search
from hetero.record.rescoring import rescore
from hetero.record.scores import Scores
from hetero.record.state import read_state
from hetero.record.trial import Objective


def ranked_again(sweep, direction, score):
    rescored = rescore(sweep.folder, Objective(("loss",), (direction,), score))
    sweep.append(
        "launched", metrics=["loss"], directions=[direction], score=score, rescored=rescored
    )
    state = read_state(sweep.folder)
    ((winner, _),) = by_search(state)[0].winners
    return winner.number, Scores(state).of(winner)


def test_another_objective_ranks_the_same_steps_and_never_mixes_two_models(sweep):
    sweep.launch(score=None)
    for curve in ([3, 2, 2.5], [9, 1, 4], [5, 6, 7]):
        trial = sweep.create()
        sweep.start(trial)
        for step, loss in enumerate(curve, 1):
            sweep.report(trial, loss=loss, at=step)
        sweep.append("closed", trial=trial.number, metrics={"tested": 3})
        sweep.append("ended", trial=trial.number, status="completed", values=curve[-1:])
    assert ranked_again(sweep, "maximize", None) == (2, {"loss": 7, "at": 3, "tested": 3})
    assert ranked_again(sweep, "minimize", "best") == (1, {"loss": 1, "at": 2})
    assert ranked_again(sweep, "maximize", "best") == (1, {"loss": 9, "at": 1})
    assert ranked_again(sweep, "minimize", "last") == (0, {"loss": 2.5, "at": 3, "tested": 3})
