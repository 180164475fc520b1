//! The report: one self-contained HTML page. The plan is in it as JSON, which its script displays as text only.

mod data;
mod pending_pods;
mod progress_cards;
mod usage;

use bellows_model::Plan;
use bellows_plan::PlanningInput;
use std::io::{self, Write};

/// How every page starts, with the policy that keeps it from loading anything.
const HEAD: &str = include_str!("head.html");
const FRAME: &str = include_str!("frame.html");
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

pub fn write(plan: &Plan, input: &PlanningInput, out: &mut impl Write) -> io::Result<()> {
    write_with_preview(plan, input, None, out)
}

/// The page ends with `preview`, which is from [`crate::consolidation::preview`].
pub fn write_with_preview(
    plan: &Plan,
    input: &PlanningInput,
    preview: Option<&str>,
    out: &mut impl Write,
) -> io::Result<()> {
    write_document(FRAME, "", SCRIPT, &data::Report::new(plan, input, preview), out)
}

/// Writes any page of this kind. `frame` starts at its title and leaves its body open.
/// `style` is added to the styles that pages share.
pub fn write_document(
    frame: &str,
    style: &str,
    script: &str,
    data: &impl serde::Serialize,
    out: &mut impl Write,
) -> io::Result<()> {
    // With every `<` escaped, no name in the data can close the script element that holds it.
    let json = serde_json::to_string(data)?.replace('<', "\\u003c");
    let (title, body) = frame.split_once("</head>").unwrap_or_default();
    write!(out, "{HEAD}{title}<style>\n{STYLE}{style}</style>\n</head>{body}")?;
    writeln!(out, "<script id=\"data\" type=\"application/json\">{json}</script>")?;
    writeln!(out, "<script>\n{script}</script>\n</body>\n</html>")
}
