//! A table that is printed as it is measured, and published when it is whole.

use super::cells::Cells;
use super::page::{Grid, Page, line};
use crate::options::OPTIONS;

pub struct Table {
    name: &'static str,
    /// Heads the labels' column, and gives the figures' unit.
    corner: &'static str,
    grid: Grid,
}

impl Table {
    pub fn new(name: &'static str, corner: &'static str) -> Self {
        Self { name, corner, grid: Grid::default() }
    }

    /// Measures and adds a row, unless the filter leaves it out.
    pub fn measure(&mut self, label: &str, cells: impl FnOnce() -> Cells) {
        if OPTIONS.runs_row(label) {
            self.add(label, cells());
        }
    }

    pub fn add(&mut self, label: &str, cells: Cells) {
        let first = (self.corner.to_owned(), label.to_owned());
        let (header, row): (_, Vec<_>) = std::iter::once(first).chain(cells).unzip();
        if self.grid.rows.is_empty() {
            self.grid.header = header;
            print!("\n{}\n\n{}", self.name, self.grid.markdown());
        }
        print!("{}", line(&row));
        self.grid.rows.push(row);
    }

    /// After a filtered run, the page keeps the rows that were left out.
    pub fn publish(mut self) {
        if self.grid.rows.is_empty() {
            return eprintln!("No row of `{}` contains `{}`.", self.name, OPTIONS.filter);
        }
        let Some(docs) = &OPTIONS.docs else { return };
        let mut page = Page::open(docs);
        let old = page.read(self.name);
        if !OPTIONS.filter.is_empty() && old.header == self.grid.header {
            for row in std::mem::replace(&mut self.grid, old).rows {
                self.grid.set(row);
            }
        }
        page.write(self.name, &self.grid);
    }
}
