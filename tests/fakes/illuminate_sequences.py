"""The stored sequences of the Illuminate firmware."""

from drivers.clock import sleep_for


class CommandError(Exception):
    """The code and the text of an error, and any line that comes before it."""


class Sequences:
    """A sequence takes no real time, but one that awaits a trigger input waits until aborted."""

    def __init__(self, board):
        self._board = board
        self._patterns, self._capacity, self._step = [], 0, 0
        self._input_mode = self._output_mode = 0
        self.waiting = False

    def abort(self):
        self.waiting = False
        self._board.set_active_leds(())

    def do_ssl(self, length):
        self._patterns, self._capacity, self._step = [], int(length), 0
        return f"SEQ_LEN.{length}\n" if self._board.major == 2 else "The sequence is allocated.\n"

    def do_ssv(self, first, *others):
        if self._board.major == 1:
            if len(others) != 2 * int(first):
                raise CommandError(2, "Wrong number of arguments.")
            return self._append_pattern(self._board.parse_leds(others[::2]))
        if first == "range":
            return self._append_pattern(self._board.parse_leds(map(str, range(*map(int, others)))))
        named = {"none": (), "all": ("-1",)}
        return self._append_pattern(self._board.parse_leds(named.get(first, (first, *others))))

    def do_ssz(self, blanks):
        return "".join(self._append_pattern(set()) for _ in range(int(blanks)))

    def do_trs(self, _index, *values):
        if len(values) != 2 * self._board.major:
            raise CommandError(2, "Wrong number of arguments.")
        if self._board.major == 2:
            self._input_mode, self._output_mode = map(int, values[:2])

    def do_rseq(self, period_ms, repeats="1", output_mode="0", input_mode="0"):
        board, period_ms = self._board, int(period_ms)
        if board.major == 1:
            self._output_mode, self._input_mode = int(output_mode), int(input_mode)
        if 0 < period_ms < 5 or (board.major == 2 and period_ms > 2000):
            raise CommandError(13, "The period is out of range.")
        for repeat in range(int(repeats)):
            for step, pattern in enumerate(self._patterns):
                board.set_active_leds(pattern)
                if self._should_pulse(repeat, step):
                    board.on_pulse()
                if self._input_mode > 0:
                    self.waiting = True
                    return ""
                sleep_for(board.environment.clock, period_ms / 1000)
        board.set_active_leds(())
        return "Finished sending sequence.\n" if board.major == 1 else "\n"

    def do_sseq(self):
        self._board.on_pulse()  # before the pattern changes
        if self._patterns:
            self._board.set_active_leds(self._patterns[self._step % len(self._patterns)])
        self._step += 1

    def do_reseq(self):
        self._step = 0

    do_xseq = do_reseq

    def _should_pulse(self, repeat, step):
        mode = self._output_mode
        if mode > 0:
            return step % mode == 0
        return step == 0 and (mode == -1 or (mode == -2 and repeat == 0))

    def _append_pattern(self, pattern):
        if len(self._patterns) < self._capacity:
            self._patterns.append(pattern)
            return ""
        full = f"Sequence length ({self._capacity}) reached.\n"
        if self._board.major == 2:
            raise CommandError(19, "The sequence is full.", full)
        return full
