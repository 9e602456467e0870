//! What the HTML pages share. Each is one file, with no script and nothing to fetch.

const STYLE: &str = include_str!("page.css");

/// `body` is HTML.
pub fn page(title: &str, body: &str) -> String {
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>{title}</title><style>{STYLE}</style><h1>{title}</h1>{body}</html>\n"
    )
}

/// A row of large numbers, each with what it is.
pub fn figures(figures: &[(String, &str)]) -> String {
    let each: String = figures.iter().map(|(number, what)| format!("<p><b>{number}</b>{what}</p>")).collect();
    format!("<div class=figures>{each}</div>")
}

/// For an element's text, and not for an attribute.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
