//! The objects that a DISPLAY command gives, for `doctor` and `top`.

use anyhow::{Context, Result, ensure};
use highbar_client::Connection;
use highbar_kernel::admin::{self, Datum, Object};

/// The server chooses the cells, and `format!` panics at a width beyond 65,535.
const PADDING_MAX: usize = 256;

pub fn objects(connection: &mut Connection, command: &str) -> Result<Vec<Object>> {
    let reply = super::all_pages(|it| Ok(connection.command(it)?), command);
    let reply = reply.context("the queue manager did not answer")?;
    ensure!(reply.is_ok(), "{}", admin::mqsc_lines(&reply).join(" "));
    Ok(reply.objects)
}

pub fn shown(object: &Object, keyword: &str) -> String {
    admin::printable(&object.get(keyword).map(Datum::to_string).unwrap_or_default())
}

/// A table, with its text to the left and its numbers to the right. The columns that would reach
/// beyond `line_width` are left out.
pub fn aligned<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    text_columns: &[usize],
    line_width: usize,
) -> Vec<String> {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let mut lines = vec![String::new(); rows.len()];
    for column in 0..N {
        let widest = rows.iter().map(|row| row[column].chars().count()).max();
        let width = widest.unwrap_or(0).min(PADDING_MAX);
        if column > 0 && lines[0].len() + width > line_width {
            break;
        }
        for (line, row) in lines.iter_mut().zip(&rows) {
            *line += &match text_columns.contains(&column) {
                true => format!("{:<width$}  ", row[column]),
                false => format!("{:>width$}  ", row[column]),
            };
        }
    }
    lines.iter().map(|line| line.trim_end().into()).collect()
}
