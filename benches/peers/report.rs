//! Medians, ratios and verdicts, as a Markdown table.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    BytesPerSecond,
    Bytes,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// Shown for its own sake.
    None,
}

pub struct Report(Vec<[String; 7]>);

impl Default for Report {
    fn default() -> Self {
        let head = ["work", "immure", "against", "that takes", "ratio (95%)", "target", "verdict"];
        Self(vec![head.map(Into::into)])
    }
}

impl Report {
    /// The samples of `ours` and `theirs` were taken in the same rounds.
    pub fn compare(
        &mut self,
        unit: Unit,
        (work, ours): (&str, &[f64]),
        (peer, theirs): (&str, &[f64]),
        target: Target,
    ) {
        let ratios = sorted(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs));
        let ratio = median(&ratios);
        // The ranks between which the true median lies, whatever the distribution.
        let count = ratios.len() as f64;
        let margin = (count / 2.0 - 0.98 * count.sqrt()).max(0.0) as usize;
        let (low, high) = (ratios[margin], ratios[ratios.len() - 1 - margin]);
        let verdict = |met, might_be| match (met, might_be) {
            (true, _) => "met",
            (false, true) => "missed, within the noise",
            (false, false) => "MISSED",
        };
        let (target, verdict) = match target {
            Target::AtMost(most) => {
                (format!("at most {most}"), verdict(ratio <= most, low <= most))
            }
            Target::AtLeast(least) => {
                (format!("at least {least}"), verdict(ratio >= least, high >= least))
            }
            Target::None => (String::new(), ""),
        };
        let spread = if count > 1.0 { format!(" ({low:.2} to {high:.2})") } else { String::new() };
        let [ours, theirs] = [ours, theirs].map(|samples| unit.show(median(samples)));
        let ratio = format!("{ratio:.2}{spread}");
        self.0.push([work.into(), ours, peer.into(), theirs, ratio, target, verdict.into()]);
    }

    pub fn note(&mut self, unit: Unit, work: &str, samples: &[f64]) {
        let mut row = <[String; 7]>::default();
        (row[0], row[1]) = (work.into(), unit.show(median(samples)));
        self.0.push(row);
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value >= 1.0 => format!("{value:.2} s"),
            Self::Seconds if value >= 0.002 => format!("{:.1} ms", value * 1e3),
            Self::Seconds => format!("{:.3} ms", value * 1e3),
            Self::BytesPerSecond => format!("{:.0} MB/s", value / 1e6),
            Self::Bytes => format!("{:.1} MiB", value / f64::from(1 << 20)),
        }
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: &[f64]) -> f64 {
    let values = sorted(values.iter().copied());
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; 7] =
            std::array::from_fn(|column| self.0.iter().map(|row| row[column].len()).max().unwrap());
        let rule = widths.map(|width| "-".repeat(width));
        for row in [&self.0[0], &rule].into_iter().chain(&self.0[1..]) {
            for (cell, width) in row.iter().zip(widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}
