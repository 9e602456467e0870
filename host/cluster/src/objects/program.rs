//! Compiles users' expressions in CEL.

use std::sync::Arc;

use cel::Program;
use cel::parser::Parser;

/// The parser's own limit is deep enough to overflow a stack.
const MAX_DEPTH: u16 = 16;

/// `None` if it is invalid, too long or nested too deeply.
pub(super) fn compile(text: &str, max_bytes: usize) -> Option<Arc<Program>> {
    let is_bounded = text.len() <= max_bytes && Parser::new().max_recursion_depth(MAX_DEPTH).parse(text).is_ok();
    is_bounded.then(|| Program::compile(text).ok().map(Arc::new)).flatten()
}

#[test]
fn no_depth_overflows_the_stack() {
    let forms: [fn(usize) -> String; 4] = [
        |depth| format!("{}1{}", "(".repeat(depth), ")".repeat(depth)),
        |depth| format!("{}1{}", "int(".repeat(depth), ")".repeat(depth)),
        |depth| format!("{}1", "false ? 0 : ".repeat(depth)),
        |depth| format!("1{}", " * 1".repeat(depth)),
    ];
    let check = move || {
        for form in forms {
            let value = |depth| compile(&form(depth), 10_000)?.execute(&Default::default()).ok();
            assert_eq!([16, 500].map(value), [Some(1.into()), None], "{}", form(1));
        }
    };
    // Half of a main thread's. Unoptimised, the parser takes 170 kB for each bracket.
    std::thread::Builder::new().stack_size(4 << 20).spawn(check).unwrap().join().unwrap();
}
