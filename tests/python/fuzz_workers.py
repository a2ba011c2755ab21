"""Runs seeds in forked workers, so that a crash or a hang costs one seed and not the run."""

import multiprocessing
import multiprocessing.connection
import signal

# A deadlock uses no CPU, and a busy machine stretches the clock, so the clock's limit is this much longer.
CLOCK_PER_CPU_SECOND = 15


def watch(seconds):
    """Starts the watchdog again. Its signals have no handler, so they end the process whatever code it is in."""
    for timer, stretch in ((signal.ITIMER_PROF, 1), (signal.ITIMER_REAL, CLOCK_PER_CPU_SECOND)):
        signal.setitimer(timer, seconds * stretch)


def serve(work, pipe, patience):
    for number in (signal.SIGPROF, signal.SIGALRM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    while (seed := pipe.recv()) is not None:
        watch(patience)
        answer = work(seed)
        watch(0)
        pipe.send(answer)


def cause_of_death(code):
    if -code in (signal.SIGPROF, signal.SIGALRM):
        return "It hangs"
    return f"It crashes with {signal.Signals(-code).name if code < 0 else f'status {code}'}"


def outcomes(work, seeds, jobs, patience):
    """Yields each seed, what `work` returned for it, and why its process died if it did."""
    context, waiting, busy = multiprocessing.get_context("fork"), iter(seeds), {}

    def start():
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(work, theirs, patience), daemon=True)
        process.start()
        theirs.close()
        return ours, process

    def hand_on(pipe, process):
        pipe.send(seed := next(waiting, None))
        if seed is None:
            process.join()
        else:
            busy[pipe] = process, seed

    for _ in range(jobs):
        hand_on(*start())
    while busy:
        for pipe in multiprocessing.connection.wait(list(busy)):
            process, seed = busy.pop(pipe)
            try:
                answer, death = pipe.recv(), None
            except (EOFError, ConnectionError):
                process.join()
                answer, death = None, cause_of_death(process.exitcode)
                pipe, process = start()
            hand_on(pipe, process)
            yield seed, answer, death
