//! How answers become a verdict.

use super::probe::Answer;
use super::report::Verdict;

#[derive(Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub observed: String,
}

impl Finding {
    /// A fact that was read, and is either as promised or not.
    pub fn holds(held: bool, observed: impl Into<String>) -> Self {
        let verdict = if held { Verdict::Passed } else { Verdict::Failed };
        Self { verdict, observed: observed.into() }
    }

    pub fn unproved(lack: impl Into<String>) -> Self {
        Self { verdict: Verdict::Unproved, observed: lack.into() }
    }

    /// Judges a denial, which counts only if the same probe succeeded unconfined.
    pub fn denial(confined: &Answer, control: &Answer) -> Self {
        match (confined, control) {
            (Ok(_), _) => Self::holds(false, "got through"),
            (Err(denied), Ok(_)) => Self::holds(true, format!("{denied}; got through unconfined")),
            (Err(_), Err(failure)) => {
                Self::unproved(format!("the probe fails unconfined too: {}", failure.text))
            }
        }
    }

    /// Allowed work, which must give `expected`.
    pub fn work(answer: &Answer, expected: &str, observed: impl Into<String>) -> Self {
        match answer {
            Ok(given) if given == expected => Self::holds(true, observed),
            Ok(given) => Self::holds(false, format!("gave {given:.80?}, not {expected:?}")),
            Err(failure) => Self::holds(false, &failure.text),
        }
    }

    /// The worse verdict, and all that was observed.
    pub fn and(self, other: Self) -> Self {
        let observed = if self.observed == other.observed {
            self.observed
        } else {
            format!("{}; {}", self.observed, other.observed)
        };
        Self { verdict: self.verdict.max(other.verdict), observed }
    }
}

#[cfg(test)]
mod tests {
    use super::super::probe::Failure;
    use super::*;

    #[test]
    fn a_denial_passes_only_beside_a_control_that_got_through() {
        let through: Answer = Ok(String::new());
        let stopped: Answer = Err(Failure { errno: None, text: "no".into() });
        assert_eq!(Finding::denial(&stopped, &through).verdict, Verdict::Passed);
        assert_eq!(Finding::denial(&stopped, &stopped).verdict, Verdict::Unproved);
        assert_eq!(Finding::denial(&through, &through).verdict, Verdict::Failed);
        assert_eq!(Finding::denial(&through, &stopped).verdict, Verdict::Failed);
    }

    #[test]
    fn a_pass_hides_neither_a_failure_nor_a_lack() {
        let passed = || Finding::holds(true, "a");
        assert_eq!(passed().and(Finding::unproved("b")).verdict, Verdict::Unproved);
        assert_eq!(Finding::unproved("b").and(Finding::holds(false, "c")).verdict, Verdict::Failed);
    }
}
