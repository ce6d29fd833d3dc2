//! Counts an attempt's receipts, and words the result for the user.

use crate::base::text::{count, escape};
use crate::record::receipt::Refused;
use crate::record::{OperationOutcome, Receipt, Summary, Usage};

/// Ends the description of an operation that an agent was expected to try. No path has a space.
pub const SIDE_TRAFFIC: &str = " (the agent's side traffic)";
const MAX_LISTED: usize = 32;
const MAX_SHOWN: usize = 8;

impl Summary {
    pub(super) fn count(&mut self, receipt: &Receipt) {
        if matches!(receipt.outcome, Some(OperationOutcome::Cancelled | OperationOutcome::Unknown))
        {
            self.uncertain += 1;
        }
        self.redacted += u64::from(receipt.redactions > 0);
        Usage::add_to(&mut self.usage, receipt.usage);
        let Some(refusal) = receipt.refusal else { return };
        self.refused = self.refused.saturating_add(1);
        if receipt.kind == "tunnel" && receipt.operation.ends_with(SIDE_TRAFFIC) {
            self.side_traffic += 1;
            return;
        }
        let same = |seen: &Refused| {
            (seen.refusal, &seen.flag) == (refusal, &receipt.flag)
                && (seen.flag.is_some() || seen.operation == receipt.operation)
        };
        if let Some(index) = self.refusals.iter().position(same) {
            self.refusals[index].count += 1;
        } else if self.refusals.len() < MAX_LISTED {
            let (operation, flag) = (receipt.operation.clone(), receipt.flag.clone());
            self.refusals.push(Refused { operation, refusal, count: 1, flag });
        }
    }

    pub(super) fn count_suppressed(&mut self, count: u64) {
        self.suppressed = self.suppressed.saturating_add(count);
        self.refused = self.refused.saturating_add(count);
    }

    /// What to tell the user when the run ends. Empty if all went through and no model was used.
    pub(crate) fn lines(&self) -> Vec<String> {
        let shown = &self.refusals[..self.refusals.len().min(MAX_SHOWN)];
        let mut lines: Vec<String> = shown.iter().map(Refused::line).collect();
        let rest =
            shown.iter().fold(self.refused.saturating_sub(self.side_traffic), |rest, seen| {
                rest.saturating_sub(seen.count)
            });
        if rest > 0 {
            lines.push(format!("{}; see `immure receipts`", count(rest, "more refusal")));
        }
        if self.uncertain > 0 {
            let operations = count(self.uncertain, "unfinished operation");
            lines.push(format!("{operations} may have taken effect; see `immure receipts`"));
        }
        if self.redacted > 0 {
            let operations = count(self.redacted, "operation");
            lines.push(format!(
                "a secret was replaced by * in the reply to {operations}; see `immure receipts`"
            ));
        }
        lines.extend(self.usage.map(|usage| {
            let cached = usage.cache_read_tokens + usage.cache_write_tokens;
            format!(
                "the model used {usage} ({} in, {cached} cached, {} out)",
                usage.input_tokens, usage.output_tokens
            )
        }));
        lines.extend(self.error.iter().map(|why| format!("the receipts are incomplete: {why}")));
        lines.into_iter().map(escape).collect()
    }
}

impl Refused {
    fn line(&self) -> String {
        let times = if self.count > 1 { format!(", {} times", self.count) } else { String::new() };
        let remedy = match &self.flag {
            Some(flag) if flag.ends_with(" --private") => {
                "; its address is private: grant it with `private = true`".into()
            }
            Some(flag) if flag.starts_with("--again ") => {
                "; its budget is spent: resume with a larger --budget".into()
            }
            Some(flag) if self.operation.starts_with("look up ") => {
                format!("; allow it with {flag} (add :PORT for one other than 80 and 443)")
            }
            Some(flag) => format!("; allow it with {flag}"),
            None => String::new(),
        };
        format!("refused {} ({}{times}){remedy}", self.operation, self.refusal)
    }
}
