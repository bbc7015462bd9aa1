//! Repeats measurements in turn, and prints their medians as Markdown.

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::Options;

/// Values with their units. The first is the one that is compared.
pub type Figures = Vec<(f64, &'static str)>;

pub type Contender<'a> = (&'a str, &'a dyn Fn() -> Result<Figures>);

pub struct Report<'a> {
    pub options: &'a Options,
    rows: Vec<Row>,
    /// The heading of the table that is being printed.
    table: &'static str,
}

struct Row {
    work: String,
    system: String,
    rounds: Vec<Figures>,
}

impl Row {
    /// The least, the median and the most.
    fn spread(&self, figure: usize) -> [f64; 3] {
        let mut values: Vec<f64> = self.rounds.iter().map(|figures| figures[figure].0).collect();
        values.sort_by(f64::total_cmp);
        [values[0], (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0, values[values.len() - 1]]
    }
}

impl<'a> Report<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, rows: Vec::new(), table: "" }
    }

    /// The contenders take turns, so that a change in the machine's mood falls on all alike.
    pub fn compare(&mut self, work: &str, contenders: &[Contender<'_>]) -> Result<()> {
        self.repeat(self.options.rounds.get(), work, contenders)
    }

    pub fn repeat(&mut self, rounds: usize, work: &str, contenders: &[Contender<'_>]) -> Result<()> {
        let is_wanted =
            |system: &str| self.options.only.as_ref().is_none_or(|text| format!("{work}: {system}").contains(text));
        let row = |system: &str| Row { work: work.into(), system: system.into(), rounds: Vec::new() };
        let mut rows: Vec<_> = contenders.iter().filter(|it| is_wanted(it.0)).map(|it| (row(it.0), it.1)).collect();
        for _ in 0..rounds {
            for (row, measure) in &mut rows {
                // What the one before left unwritten must not be this one's burden.
                rustix::fs::sync();
                row.rounds.push(measure().with_context(|| format!("{work}: {}", row.system))?);
            }
        }
        rows.into_iter().for_each(|(row, _)| self.add(row));
        Ok(())
    }

    pub fn median(&self, work: &str, system: &str, unit: &str) -> Option<f64> {
        let row = self.rows.iter().find(|row| row.work == work && row.system == system)?;
        Some(row.spread(row.rounds[0].iter().position(|figure| figure.1 == unit)?)[1])
    }

    /// Prints how many times `theirs` ours is, against a goal that is an `At::Least` or an `At::Most`.
    pub fn target(&mut self, work: &str, unit: &str, [ours, theirs]: [&str; 2], goal: At) {
        let Some((own, other)) = self.median(work, ours, unit).zip(self.median(work, theirs, unit)) else { return };
        let (bound, goal, is_met) = match goal {
            At::Least(goal) => ("at least", goal, own / other >= goal),
            At::Most(goal) => ("at most", goal, own / other <= goal),
        };
        self.open("| work | figure | against | ratio | goal | |");
        let verdict = if is_met { "met" } else { "**missed**" };
        println!("| {work} | {unit} | {theirs} | {} | {bound} {goal} | {verdict} |", rounded(own / other));
    }

    /// Prints the first figure's medians again, with a column for each of these works and a row for each system.
    pub fn grid(&mut self, works: &[&str]) {
        self.table = "";
        println!("\n| | {} |\n{}|", works.join(" | "), "| --- ".repeat(works.len() + 1));
        let rows = || self.rows.iter().filter(|row| works.contains(&row.work.as_str()));
        for system in rows().map(|row| &row.system).unique() {
            let find = |work: &str| rows().find(|row| row.work == work && row.system == *system);
            let mut cells =
                works.iter().map(|work| find(work).map(|row| rounded(row.spread(0)[1])).unwrap_or_default());
            println!("| {system} | {} |", cells.join(" | "));
        }
    }

    fn add(&mut self, row: Row) {
        self.open("| work | system | median | least to most | also |");
        let [least, median, most] = row.spread(0).map(rounded);
        let figures = row.rounds[0].iter().enumerate().skip(1);
        let also: Vec<_> = figures.map(|(nth, (_, unit))| format!("{} {unit}", rounded(row.spread(nth)[1]))).collect();
        let range = if row.rounds.len() > 1 { format!("{least} to {most}") } else { "one run".into() };
        println!("| {} | {} | {median} {} | {range} | {} |", row.work, row.system, row.rounds[0][0].1, also.join(", "));
        self.rows.push(row);
    }

    fn open(&mut self, heading: &'static str) {
        if std::mem::replace(&mut self.table, heading) != heading {
            println!("\n{heading}\n{}|", "| --- ".repeat(heading.matches('|').count() - 1));
        }
    }
}

#[derive(Clone, Copy)]
pub enum At {
    Least(f64),
    Most(f64),
}

/// Three significant digits, with commas between thousands.
pub fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { 2 - value.abs().log10().floor() as i32 };
    if decimals > 0 {
        return format!("{value:.0$}", decimals as usize);
    }
    let unit = 10f64.powi(-decimals);
    let digits = format!("{:.0}", (value / unit).round() * unit);
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
