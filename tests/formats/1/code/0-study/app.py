import os
import signal
import time

import hydra

import hetero


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg):
    context = hetero.get_context()
    total = int((context.checkpoint / "total").read_text()) if context.checkpoint else 0
    if cfg.x == 5:
        raise ValueError("x is 5")
    for step in range(context.step + 1, 4):
        total += step
        if cfg.x == 1 and step == 2 and "DRIVER" in os.environ:
            os.kill(int(os.environ["DRIVER"]), signal.SIGINT)
            time.sleep(1)
        hetero.report(
            {"loss": cfg.x / step, "total": total},
            save=lambda folder, total=total: (folder / "total").write_text(str(total)),
        )


main()
