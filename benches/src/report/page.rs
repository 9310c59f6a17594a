//! The tables of `performance.md`, each between `<!-- bench:name -->` and `<!-- /bench:name -->`.

use std::ops::Range;
use std::path::{Path, PathBuf};

/// A table's text. A row's first cell is its label.
#[derive(Default)]
pub struct Grid {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

pub fn line(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

impl Grid {
    fn parse(markdown: &str) -> Self {
        let lines = markdown.lines().filter_map(|line| line.trim().strip_prefix('|'));
        let mut lines = lines
            .map(|line| line.split_terminator('|').map(|cell| cell.trim().to_owned()).collect());
        Self { header: lines.next().unwrap_or_default(), rows: lines.skip(1).collect() }
    }

    pub fn markdown(&self) -> String {
        let rows: String = self.rows.iter().map(|row| line(row)).collect();
        format!("{}{}|\n{rows}", line(&self.header), "|---".repeat(self.header.len()))
    }

    /// Replaces the row that has the same label, or adds one.
    pub fn set(&mut self, row: Vec<String>) {
        match self.rows.iter_mut().find(|old| old[0] == row[0]) {
            Some(old) => *old = row,
            None => self.rows.push(row),
        }
    }
}

pub struct Page {
    path: PathBuf,
    text: String,
}

fn markers(name: &str) -> [String; 2] {
    [format!("<!-- bench:{name} -->"), format!("<!-- /bench:{name} -->")]
}

impl Page {
    pub fn open(docs: &Path) -> Self {
        let path = docs.join("performance.md");
        let text = std::fs::read_to_string(&path);
        Self { text: text.unwrap_or_else(|error| panic!("{}: {error}", path.display())), path }
    }

    fn find(&self, name: &str) -> Option<Range<usize>> {
        let [open, close] = markers(name);
        let start = self.text.find(&open)? + open.len();
        let length = self.text[start..].find(&close);
        Some(start..start + length.unwrap_or_else(|| panic!("the page lacks {close}")))
    }

    pub fn read(&self, name: &str) -> Grid {
        self.find(name).map(|range| Grid::parse(&self.text[range])).unwrap_or_default()
    }

    /// A table that has no markers yet goes at the end.
    pub fn write(&mut self, name: &str, table: &Grid) {
        let (body, [open, close]) = (format!("\n\n{}\n", table.markdown()), markers(name));
        match self.find(name) {
            Some(range) => self.text.replace_range(range, &body),
            None => self.text += &format!("\n{open}{body}{close}\n"),
        }
        std::fs::write(&self.path, &self.text).unwrap();
    }
}
