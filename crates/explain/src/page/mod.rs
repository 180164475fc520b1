//! One self-contained page. The plan is in it as JSON, which its script puts on the screen as text only.

mod data;

use bellows_model::Plan;
use bellows_plan::PlanningInput;
use std::io::{self, Write};

const FRAME: &str = include_str!("frame.html");
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

pub fn write(plan: &Plan, world: &PlanningInput, out: &mut impl Write) -> io::Result<()> {
    // With no `<` in it, nothing in the data can end its element.
    let json = serde_json::to_string(&data::Report::new(plan, world))?.replace('<', "\\u003c");
    let (head, body) = FRAME.split_once("</head>").unwrap_or_default();
    write!(out, "{head}<style>\n{STYLE}</style>\n</head>{body}")?;
    write!(
        out,
        "<script id=\"data\" type=\"application/json\">{json}</script>\n<script>\n{SCRIPT}</script>\n</body>\n</html>\n"
    )
}
