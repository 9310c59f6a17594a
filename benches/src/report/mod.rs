//! Figures as tables, on the terminal and in the docs.

pub mod cells;
mod chart;
mod goals;
mod page;
mod table;

pub use table::Table;

use crate::options::OPTIONS;
use page::Page;

/// Works the goals and the chart out from the page's tables, whichever run wrote each.
pub fn summarise() {
    let Some(docs) = &OPTIONS.docs else { return };
    let mut page = Page::open(docs);
    let outcomes = goals::judge(&page);
    let table = goals::table(&outcomes);
    println!("\n{}", table.markdown());
    page.write("goals", &table);
    std::fs::write(docs.join("speed.svg"), chart::draw(&outcomes)).unwrap();
}
