//! These run real child processes from the test binary, just as an embedded server would.

use futures_lite::future::{block_on, poll_once};

use super::*;

const WHEN: &str = "(($existing | .ids) + ($new | .ids)) | length <= 3";
const FOLD: &str = "$existing | .ids += ($new | .ids)";

fn defaults() -> Limits {
    Limits::from(&JobsConfig::default())
}

fn jq() -> Jq {
    Jq::start(Limits { time: Duration::from_secs(5), ..defaults() }).unwrap()
}

fn payload(json: &str) -> Payload {
    Payload::parse(Format::Json, json.as_bytes()).unwrap()
}

fn item(when: &str, fold: &str, json: &str) -> Batched {
    Batched { when: when.into(), fold: fold.into(), payload: payload(json) }
}

fn matches(jq: &Jq, filter: &str, payloads: &[&str]) -> Result<Vec<bool>, JqError> {
    block_on(jq.matches(filter.into(), payloads.iter().map(|json| payload(json)).collect()))
}

type Job = (bool, Range<usize>, String);

fn fold(jq: &Jq, open: Option<Batched>, incoming: Vec<Batched>) -> Result<Vec<Job>, FoldError> {
    let jobs = block_on(jq.fold(vec![Run { open, incoming }], 4096))?.remove(0);
    let text = |payload: Payload| String::from_utf8(payload.to_json().to_vec()).unwrap();
    Ok(jobs.into_iter().map(|job| (job.into_open, job.items, text(job.payload))).collect())
}

#[test]
fn a_filter_matches_on_any_true_output_and_hides_errors() {
    let jq = jq();
    let payloads = [r#"{"args":[1,"ab"]}"#, r#"{"args":[false,null]}"#, "7"];
    for (filter, expected) in [
        (".args[]", [true, false, false]),
        (". == 7", [false, false, true]),
        (r#". | contains({"args":["a"]})"#, [true, false, false]),
        ("(.args[0:1] == [false]) and (.args | has(1))", [false, true, false]),
        ("empty", [false; 3]),
        ("error, true", [false; 3]),
        ("halt", [false; 3]),
        ("env == {}", [true; 3]),
    ] {
        assert_eq!(matches(&jq, filter, &payloads), Ok(expected.to_vec()), "{filter}");
    }
}

#[test]
fn a_program_that_does_not_compile_is_refused_with_the_reason() {
    let jq = jq();
    for (filter, reason) in [
        ("", "expected term at the end"),
        (".a ==", "expected term at the end"),
        ("[.a", "expected closing bracket at the end"),
        ("nosuch", "undefined filter nosuch"),
        ("$ENV", "undefined variable $ENV"),
        ("$new", "undefined variable $new"),
        ("input", "undefined filter input"),
        (r#"include "notes"; ."#, "modules and data cannot be imported"),
        (r#"import "notes" as $notes; $notes"#, "modules and data cannot be imported"),
    ] {
        assert_eq!(block_on(jq.check_filter(filter.into())), Err(JqError::Invalid(reason.into())), "{filter}");
    }
}

#[test]
fn every_digit_survives_a_filter_and_a_fold() {
    let jq = jq();
    let neighbours = [r#"{"a":3889108265204450030}"#, r#"{"a":3889108265204450031}"#];
    assert_eq!(matches(&jq, ".a == 3889108265204450030", &neighbours), Ok(vec![true, false]));

    let numbers = "3889108265204450030,123456789012345678901234567890,0.10000000000000000000001,1.0,1E+30";
    for program in ["$existing | . += ($new | .)", "$existing + $new"] {
        let item = item("true", program, &format!("[{numbers}]"));
        assert_eq!(fold(&jq, Some(item.clone()), vec![item]), Ok(vec![(true, 0..1, format!("[{numbers},{numbers}]"))]));
    }
}

#[test]
fn items_fold_in_order_until_when_seals_the_job() {
    let jq = jq();
    let ids = |ids: &str| format!(r#"{{"ids":[{ids}]}}"#);
    let items = |lists: &[&str]| lists.iter().map(|list| item(WHEN, FOLD, &ids(list))).collect::<Vec<_>>();
    assert_eq!(
        fold(&jq, items(&["1"]).pop(), items(&["2", "3", "4", "5", "6,7,8,9"])),
        Ok(vec![(true, 0..2, ids("1,2,3")), (false, 2..4, ids("4,5")), (false, 4..5, ids("6,7,8,9"))])
    );
    assert_eq!(fold(&jq, items(&["1,2,3"]).pop(), items(&["4"])), Ok(vec![(false, 0..1, ids("4"))]));
    assert_eq!(fold(&jq, None, items(&["1", "2"])), Ok(vec![(false, 0..2, ids("1,2"))]));
}

#[test]
fn the_open_jobs_programs_decide() {
    let open = item("true", "$existing + $new", "1");
    assert_eq!(fold(&jq(), Some(open), vec![item("false", "0", "2")]), Ok(vec![(true, 0..1, "3".into())]));
}

#[test]
fn a_failing_step_names_its_item_and_its_cause() {
    let jq = jq();
    for (when, program, message) in [
        ("true, true", "1", "jq program failed: `when`: it has more than one output"),
        ("true", "1, 2", "jq program failed: `fold`: it has more than one output"),
        ("true", "empty", "jq program failed: `fold`: it has no output"),
        ("true", "halt", "jq program failed: `fold`: it halted"),
        ("false", "$new.a", r#"jq program failed: `fold`: cannot index 1 with "a""#),
        ("$old", "1", "invalid jq program: `when`: undefined variable $old"),
    ] {
        let error = fold(&jq, None, vec![item("true", "1", "1"), item(when, program, "1")]).unwrap_err();
        assert_eq!((error.item, error.to_string().as_str()), (Some((0, 1)), message));
    }
}

#[test]
fn a_fold_cannot_make_what_a_payload_may_not_be() {
    let jq = jq();
    for (program, cause) in [
        ("nan", "JSON has no number NaN"),
        ("{(1): 2}", "not a string"),
        ("[255] | tobytes", "not UTF-8"),
        ("reduce range(60) as $_ (0; [., .])", "limit of 4096 bytes"),
        ("reduce range(500) as $_ (0; [.])", "unusable payload"),
    ] {
        let item = item("true", program, "1");
        let error = fold(&jq, Some(item.clone()), vec![item]).unwrap_err().to_string();
        assert!(error.contains(cause), "{program}: {error}");
    }
}

#[test]
fn the_clients_programs_agree_with_plain_jaq() {
    const ELEMENTS: [&str; 9] = ["1", "1.0", "2", "-7", "null", r#""a""#, r#""b""#, "[1]", r#"{"k":1}"#];
    let jq = jq();
    let mut random = fastrand::Rng::with_seed(5);
    for (path, shape) in
        [(".", "@"), (".ids", r#"{"n":1,"ids":@}"#), (".a[0]", r#"{"a":[@]}"#), (r#".["x.y"]"#, r#"{"x.y":@}"#)]
    {
        let when = format!("(($existing | {path}) + ($new | {path})) | length <= 12");
        let ordered = |order| format!("$existing | {path} = (({path}) + ($new | {path}) | {order})");
        for program in [format!("$existing | {path} += ($new | {path})"), ordered("sort"), ordered("unique")] {
            assert!(append::Append::recognise(&when).is_some() && append::Append::recognise(&program).is_some());
            let mut list = || match random.usize(..20) {
                0 if program.contains("+=") => "null".into(),
                n => format!("[{}]", (0..n % 4).map(|_| ELEMENTS[random.usize(..9)]).collect::<Vec<_>>().join(",")),
            };
            let payloads: Vec<_> = (0..60).map(|_| shape.replace('@', &list())).collect();
            let run = |when: &str, program: &str| {
                let mut items = payloads.iter().map(|json| item(when, program, json));
                fold(&jq, items.next(), items.collect()).unwrap()
            };
            // Parentheses hide a program from the shortcut.
            assert_eq!(run(&when, &program), run(&format!("({when})"), &format!("({program})")), "{program}");
        }
    }
    for other in [
        "$existing | .a += ($new | .b)",
        "$existing | .[-1] += ($new | .[-1])",
        "$existing | .[1,2] += ($new | .[1,2])",
    ] {
        assert!(append::Append::recognise(other).is_none(), "{other}");
    }
}

#[test]
fn a_runaway_program_is_ended_and_the_next_one_runs() {
    let quick = Jq::start(defaults()).unwrap();
    let small = Jq::start(Limits { time: Duration::from_secs(60), memory_bytes: 64 << 20, processes: 1 }).unwrap();
    for (jq, program, error) in [
        (&quick, "last(repeat(1))", JqError::TooSlow),
        (&small, "def f: 1+f; f", JqError::TooLarge),
        (&small, "[range(1e10)]", JqError::TooLarge),
        (&small, r#"last("x" | recurse(. + .))"#, JqError::TooLarge),
    ] {
        assert_eq!(matches(jq, program, &["1"]), Err(error.clone()), "{program}");
        assert_eq!(fold(jq, None, vec![item("true", program, "1")]), Err(error.into()), "{program}");
        assert_eq!(matches(jq, ". == 1", &["1"]), Ok(vec![true]));
    }
}

#[test]
fn runaways_cannot_take_every_process_whether_alike_or_different() {
    for programs in [1, 4] {
        let jq = Jq::start(Limits { time: Duration::from_secs(4), processes: 2, ..defaults() }).unwrap();
        let runaway = |n| Box::pin(jq.matches(format!("last(repeat({}))", n % programs).into(), vec![payload("1")]));
        let mut runaways: Vec<_> = (0..4).map(runaway).collect();
        assert_eq!(matches(&jq, ". == 1", &["1"]), Ok(vec![true]));
        assert!(runaways.iter_mut().all(|answer| block_on(poll_once(answer)).is_none()), "the good filter had to wait");
    }
}

#[test]
fn a_program_that_outlasts_its_brief_try_still_gets_its_full_time() {
    let jq = Jq::start(Limits { time: Duration::from_secs(2), ..defaults() }).unwrap();
    let seconds_at_work = "now as $start | first(repeat(0) | select(now - $start > 0.5)) == 0";
    assert_eq!(matches(&jq, seconds_at_work, &["1"]), Ok(vec![true]));
}

#[test]
fn work_does_not_wait_for_its_turn_while_a_process_is_free() {
    let jq = Jq::start(Limits { time: Duration::from_secs(2), processes: 2, ..defaults() }).unwrap();
    let [first, second] = [1, 2].map(|n| format!("if . == 0 then last(repeat({n})) else true end"));
    // Each quick payload waits behind the brief try of the runaway before it.
    let mut runaways = [&first, &second].map(|program| {
        let runaway = Box::pin(jq.matches(program.as_str().into(), vec![payload("0")]));
        assert_eq!(matches(&jq, program, &["1"]), Ok(vec![true]));
        runaway
    });
    // The end of the first runaway lets both this and the second one start.
    assert_eq!(matches(&jq, &first, &["1"]), Ok(vec![true]));
    assert!(block_on(poll_once(&mut runaways[1])).is_none(), "the quick payload waited for another program");
}
