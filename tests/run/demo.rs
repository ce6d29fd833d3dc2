//! What `make demo` shows.

use crate::support::{Run, as_each_user};

#[test]
fn the_example_worker_works_is_refused_and_is_settled() {
    as_each_user(|world| {
        // The ordinary user may not be able to reach the source tree.
        let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo");
        std::process::Command::new("cp").args(["-R", demo]).arg(&world.outside).run().ok();
        let shown = world.unconfined("../../outside/demo/run $IMMURE").ok();
        assert_eq!(shown.matches("  refused: ").count(), 7, "{shown}");
        for words in
            ["the host heard: sum is mended", "settled, 1 process ended", "+echo $(($1 + $2))"]
        {
            assert!(shown.contains(words), "{words:?} is not in:\n{shown}");
        }
        assert!(shown.ends_with("2 + 3 = 5"), "{shown}");
    });
}
