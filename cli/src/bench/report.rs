//! Prints and saves each result as it comes, so that a run that is cut short has still told it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Scale;
use super::chart::Chart;
use super::hardware::Hardware;
use super::table::Table;
use crate::meter::say;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Outputs {
    /// Also write every figure to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Also write charts to this folder
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Target {
    pub goal: String,
    pub measured: String,
    /// `None` if a figure that it needs is missing, or it is only to be reported.
    pub met: Option<bool>,
}

impl Target {
    pub fn new(goal: &str, measured: String, met: impl Into<Option<bool>>) -> Self {
        Self { goal: goal.into(), measured, met: met.into() }
    }
}

/// What one experiment found.
#[derive(Serialize)]
pub struct Section {
    /// Its chart's file has this name.
    pub name: &'static str,
    pub title: String,
    pub notes: Vec<String>,
    pub targets: Vec<Target>,
    pub data: serde_json::Value,
    #[serde(skip)]
    pub table: Table,
    #[serde(skip)]
    pub chart: Chart,
}

#[derive(Default, Serialize)]
pub struct Report {
    version: &'static str,
    hardware: Hardware,
    scale: Scale,
    pub emulated: bool,
    pub optimised: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct_io: Option<bool>,
    pub notes: Vec<String>,
    experiments: Vec<Section>,
    #[serde(skip)]
    outputs: Outputs,
}

impl Report {
    pub fn new(outputs: Outputs, hardware: Hardware, scale: Scale) -> Self {
        let version = env!("CARGO_PKG_VERSION");
        Self { version, hardware, scale, optimised: true, outputs, ..Self::default() }
    }

    /// Finds out now, not after half an hour, whether the files can be written.
    pub fn begin(&self) -> Result<()> {
        if let Some(folder) = &self.outputs.svg {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {folder:?}"))?;
        }
        self.save_json()?;
        say(format_args!("Highbar {} on {}.", self.version, self.hardware));
        self.notes.iter().for_each(say);
        Ok(())
    }

    pub fn add(&mut self, section: Section) -> Result<()> {
        self.say_heading(&section.title);
        say(&section.table);
        section.notes.iter().for_each(say);
        if let Some(folder) = &self.outputs.svg {
            let svg = section.chart.to_svg(&section.title, &self.caveat());
            save(&folder.join(section.name).with_extension("svg"), &svg)?;
        }
        self.experiments.push(section);
        self.save_json()
    }

    pub fn finish(&self) {
        let mut table = Table::new(["Experiment", "Target", "Measured", "Result"]);
        for section in &self.experiments {
            for Target { goal, measured, met } in &section.targets {
                let result = met.map_or("not judged", |met| if met { "met" } else { "MISSED" });
                table.row(section.name, [goal.clone(), measured.clone(), result.into()]);
            }
        }
        self.say_heading("Targets");
        say(table);
    }

    /// Why these are not figures to quote.
    fn caveat(&self) -> String {
        let caveats = [
            self.emulated.then(|| "emulated".to_owned()),
            (self.scale.0 < 1.0).then(|| format!("scaled to {} of full size", self.scale.0)),
            (!self.optimised).then(|| "debug build".to_owned()),
        ];
        caveats.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn say_heading(&self, title: &str) {
        match self.caveat().as_str() {
            "" => say(format_args!("\n## {title}\n")),
            caveat => say(format_args!("\n## {title} ({caveat})\n")),
        }
    }

    fn save_json(&self) -> Result<()> {
        let Some(path) = &self.outputs.json else { return Ok(()) };
        save(path, &(serde_json::to_string_pretty(self)? + "\n"))
    }
}

/// Replaces only a file that starts as `text` does, so that a slip cannot destroy a volume.
fn save(path: &Path, text: &str) -> Result<()> {
    let mut first = [0];
    let is_other = path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut first)).is_ok()
        && !text.as_bytes().starts_with(&first);
    ensure!(!is_other, "{path:?} exists and is not an earlier result; it was left alone");
    fs::write(path, text).with_context(|| format!("cannot write {path:?}"))
}
