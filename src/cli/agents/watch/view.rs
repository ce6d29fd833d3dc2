//! Draws the live view. Every cell is escaped, since workers choose much of the text.

use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState};

use super::state::{A_WHILE, Pane, Watch};
use crate::base::Size;
use crate::base::text::escape;
use crate::record::{GrantState, GrantStatus, OperationOutcome, Receipt};

/// The widest that any column but the last may be.
const WIDEST: usize = 32;

struct Listing<const N: usize> {
    title: String,
    head: [&'static str; N],
    rows: Vec<([String; N], Color)>,
    selected: Option<usize>,
    focused: bool,
}

impl<const N: usize> Listing<N> {
    fn height(&self, most: usize) -> Constraint {
        Constraint::Length(
            self.rows.len().min(most) as u16 + if self.rows.is_empty() { 1 } else { 2 },
        )
    }

    fn draw(self, frame: &mut Frame, area: Rect) {
        let rows: Vec<_> = self.rows.into_iter().map(|(row, hue)| (row.map(escape), hue)).collect();
        let widths = (0..N).map(|at| {
            let widest = rows.iter().map(|(row, _)| row[at].chars().count()).max().unwrap_or(0);
            match at + 1 == N {
                true => Constraint::Fill(1),
                false => Constraint::Length(widest.clamp(self.head[at].len(), WIDEST) as u16),
            }
        });
        let widths: Vec<_> = widths.collect();
        let title = if self.focused { Style::new().bold().cyan() } else { Style::new() };
        let block = Block::new().borders(Borders::TOP).border_style(title);
        let table = Table::new(rows.into_iter().map(|(row, hue)| Row::new(row).style(hue)), widths)
            .header(Row::new(self.head).style(Style::new().dim()))
            .block(block.title(format!(" {} ", escape(&self.title))))
            .column_spacing(2)
            .highlight_symbol("> ")
            .highlight_spacing(ratatui::widgets::HighlightSpacing::Always)
            .row_highlight_style(if self.focused { Style::new().reversed() } else { Style::new() });
        let mut state = TableState::new().with_selected(self.selected);
        frame.render_stateful_widget(table, area, &mut state);
    }
}

pub fn draw(frame: &mut Frame, watch: &Watch, now: Timestamp) {
    let attempts = Listing {
        title: if watch.attempts.is_empty() { "No attempts yet" } else { "Attempts" }.into(),
        head: ["NAME", "STATE", "CHECKOUT", "COMMAND"],
        rows: (watch.attempts.iter())
            .map(|row| {
                let checkout = row.checkout.rsplit('/').next().unwrap_or_default().to_owned();
                let state = row.outcome.as_ref().map_or(row.state.clone(), ToString::to_string);
                let cells = [row.name.clone(), state, checkout, row.command.clone()];
                (cells, if row.live { Color::Reset } else { Color::DarkGray })
            })
            .collect(),
        selected: watch.attempt().map(|(at, _)| at),
        focused: watch.focus == Pane::Attempts,
    };
    let questions = watch.questions();
    let pending = Listing {
        title: format!("Pending requests: {}", questions.len()),
        head: ["ATTEMPT", "LEFT", "REQUEST"],
        rows: (questions.iter())
            .map(|(attempt, asked)| {
                let left = remaining(asked.deadline, now);
                ([attempt.name.clone(), left, asked.operation.clone()], Color::Yellow)
            })
            .collect(),
        selected: watch.question().map(|(at, _)| at),
        focused: watch.focus == Pane::Pending,
    };
    let shown = watch.attempt().map(|(_, attempt)| attempt);
    let of = shown.map(|attempt| format!(" of {}", attempt.name)).unwrap_or_default();
    let grants = Listing {
        title: format!("Grants{of}"),
        head: ["ID", "KIND", "STATE", "USED", "LEFT", "SCOPE"],
        rows: shown.iter().flat_map(|shown| &shown.grants).map(|row| grant(row, now)).collect(),
        selected: watch.grant().map(|(at, _)| at),
        focused: watch.focus == Pane::Grants,
    };
    let receipts = Listing {
        title: format!("Receipts{of}, newest first"),
        head: ["#", "GRANT", "OUTCOME", "MOVED", "OPERATION"],
        rows: shown.iter().flat_map(|shown| shown.receipts.iter().rev()).map(receipt).collect(),
        selected: None,
        focused: false,
    };

    let footer = footer(watch, usize::from(frame.area().width).max(1));
    let [body, bottom] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(footer.len() as u16)])
            .areas(frame.area());
    let most = (usize::from(body.height) / 4).saturating_sub(2).max(1);
    let heights = [attempts.height(most), pending.height(most), grants.height(most)];
    let areas: [Rect; 4] =
        Layout::vertical(heights.into_iter().chain([Constraint::Fill(1)])).areas(body);
    attempts.draw(frame, areas[0]);
    pending.draw(frame, areas[1]);
    grants.draw(frame, areas[2]);
    receipts.draw(frame, areas[3]);
    frame.render_widget(Paragraph::new(footer), bottom);
}

/// Builds the footer. It is wrapped and never cut, since the end of a host name matters most.
fn footer(watch: &Watch, width: usize) -> Vec<Line<'static>> {
    let (alert, quiet) = (Style::new().bold().yellow(), Style::new().dim());
    let fault = watch.attempt().and_then(|(_, attempt)| attempt.fault.clone());
    let mut parts = vec![(fault.unwrap_or_default(), Style::new().red())];
    parts.push((watch.message.clone(), Style::new().bold()));
    if let Some(action) = &watch.confirming {
        parts.push((format!("{}? y/n", action.words), alert));
    } else {
        if let Some((_, (attempt, asked))) = watch.question() {
            parts.push((format!("{} asks for {}", attempt.name, asked.subject()), alert));
            let keys =
                format!("a allow once  t for {A_WHILE}  A for the attempt  d deny  D deny always");
            parts.push((keys, Style::new()));
        }
        let keys = "Tab pane  ↑↓ select  r revoke  R revoke all  s stop  q quit";
        parts.push((keys.into(), quiet));
    }
    let mut lines = Vec::new();
    for (text, style) in parts {
        let chars: Vec<char> = escape(text).chars().collect();
        lines.extend(chars.chunks(width).map(|line| Line::styled(String::from_iter(line), style)));
    }
    lines
}

fn remaining(until: Timestamp, now: Timestamp) -> String {
    let seconds = until.duration_since(now).as_secs().max(0);
    format!("{:#}", jiff::SignedDuration::from_secs(seconds))
}

fn grant(grant: &GrantStatus, now: Timestamp) -> ([String; 6], Color) {
    let active = grant.state == GrantState::Active;
    let limit = grant.uses.map(|uses| format!("/{uses}")).unwrap_or_default();
    let spent = grant.usage.map(|usage| format!(", {usage}")).unwrap_or_default();
    let left = grant.expires_at.filter(|_| active).map(|end| remaining(end, now));
    let cells = [
        grant.id.clone(),
        grant.kind.clone(),
        grant.state.to_string(),
        format!("{}{limit}{spent}", grant.used),
        left.unwrap_or_default(),
        grant.scope.clone(),
    ];
    (cells, if active { Color::Reset } else { Color::DarkGray })
}

fn receipt(receipt: &Receipt) -> ([String; 5], Color) {
    let (outcome, hue) = match (receipt.outcome, receipt.refusal) {
        (_, Some(refusal)) => (refusal.to_string(), Color::Red),
        (Some(outcome @ OperationOutcome::Acknowledged), _) => (outcome.to_string(), Color::Reset),
        (Some(outcome), _) => (outcome.to_string(), Color::Yellow),
        (None, _) => ("under way".into(), Color::Green),
    };
    let cells = [
        receipt.number.to_string(),
        receipt.grant.clone().unwrap_or_default(),
        outcome,
        receipt
            .usage
            .map_or(Size(receipt.sent + receipt.received).to_string(), |usage| usage.to_string()),
        receipt.operation.clone(),
    ];
    (cells, hue)
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::super::state::tests::asking;
    use super::*;

    fn screen(watch: &Watch, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, watch, Timestamp::UNIX_EPOCH)).unwrap();
        terminal.backend().buffer().content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn a_long_host_is_shown_to_its_end_and_controls_are_spelled_out() {
        let host = format!("docs.example.com.{}.bad.test", "x".repeat(200));
        let mut attempt = asking("one", &[&host]);
        attempt.command = "\x1b[2J".into();
        let mut watch = Watch::default();
        watch.show(vec![attempt], std::time::Instant::now());
        let shown = screen(&watch, 80, 24);
        assert!(shown.contains(&format!("{host}:443")) && shown.contains("\\x1b[2J"), "{shown}");
        for (width, height) in [(0, 0), (1, 1), (5, 40), (300, 2)] {
            screen(&watch, width, height);
        }
    }
}
