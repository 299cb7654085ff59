//! Prints lists as tables, or as JSON.

use super::text::{Format, print, printable};
use serde_json::json;

pub fn to_the_second(time: &str) -> String {
    format!("{time:.19}Z")
}

pub fn table<T: serde::Serialize, const N: usize>(
    format: Format,
    items: &[T],
    head: [&str; N],
    row: impl Fn(&T) -> [String; N],
) {
    if format.json {
        return print(json!(items));
    }
    let rows: Vec<[String; N]> = [head.map(str::to_owned)]
        .into_iter()
        .chain(
            items
                .iter()
                .map(|item| row(item).map(|cell| cell.replace(['\n', '\t'], " "))),
        )
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let line: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        print(printable(line.trim_end()));
    }
}
