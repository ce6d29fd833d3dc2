//! Taking samples in turns, so that a change in the machine's load falls on all alike.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use crate::site::output;

pub const STOPWATCH: &str = "--stopwatch";

/// One value for each round.
pub type Samples = Vec<f64>;

/// Each contender goes once unmeasured, and then once a round. The first turn rotates.
pub fn in_turns<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> f64; N],
) -> [Samples; N] {
    for contender in &mut contenders {
        contender();
    }
    let mut samples = [const { Vec::new() }; N];
    for round in 0..rounds {
        for turn in (0..N).map(|turn| (turn + round) % N) {
            samples[turn].push(contenders[turn]());
        }
    }
    samples
}

/// Seconds from the spawn to the exit and the end of the output.
pub fn time(command: &mut Command) -> f64 {
    let began = Instant::now();
    output(command);
    began.elapsed().as_secs_f64()
}

/// The stopwatch: for each line of input, runs `argv` and prints how long it took.
pub fn serve(argv: &[String]) {
    for _ in std::io::stdin().lines() {
        println!("{}", time(Command::new(&argv[0]).args(&argv[1..]).stdin(Stdio::null())));
    }
}

/// A process that answers each line with a line, and ends with its input.
pub struct Helper {
    child: Child,
    pub answers: BufReader<ChildStdout>,
}

impl Helper {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
        Self { child, answers }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn tell(&mut self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn ask(&mut self, line: &str) -> Samples {
        self.tell(line);
        let mut answer = String::new();
        assert!(self.answers.read_line(&mut answer).unwrap() > 0, "no answer to {line:?}");
        answer.split_whitespace().map(|number| number.parse().unwrap()).collect()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = std::io::copy(&mut self.answers, &mut std::io::sink());
        let _ = self.child.wait();
    }
}
