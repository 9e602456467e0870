//! Problems that autoscaler users reported. Each file in `tests/cases` gives the story, and has its plan beside it.
//! `PLIMSOLL_BLESS=1` rewrites the plans, which must then still meet the `# expect:` lines of their cases.

use plimsoll_rig::repository;

use crate::{check_with, plimsoll};

#[test]
fn each_case_meets_its_expectations_and_passes_an_outside_audit() {
    check_with("tests/checker/check.py", &["tests/cases"]).unwrap_or_else(|faults| panic!("{faults}"));
}

#[test]
fn an_expectation_that_does_not_hold_is_noticed() {
    let case = tempfile::NamedTempFile::new().unwrap();
    let sound = std::fs::read_to_string(repository("tests/cases/basics/one-pod.yaml")).unwrap();
    std::fs::write(&case, format!("# expect: len(launch) == 2\n{sound}")).unwrap();
    let faults = check_with("tests/checker/check.py", &[case.path().to_str().unwrap()]).unwrap_err();
    assert!(faults.contains("expected len(launch) == 2"), "{faults}");
}

#[test]
fn each_case_gives_its_recorded_plan() {
    let folders = std::fs::read_dir(repository("tests/cases")).unwrap();
    let files =
        folders.flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap()).map(|file| file.unwrap().path());
    let cases: Vec<_> = files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml")).collect();
    assert!(cases.len() > 40);
    for case in cases {
        let text = std::fs::read_to_string(&case).unwrap();
        assert!(text.contains("# expect:"), "{} expects nothing", case.display());
        if text.contains("kind: Scenario") {
            continue;
        }
        let flags = text.lines().filter_map(|line| line.strip_prefix("# args:")).flat_map(str::split_whitespace);
        let outcome =
            plimsoll(&["plan", "-f", case.to_str().unwrap()].into_iter().chain(flags).collect::<Vec<_>>(), "");
        assert_eq!(outcome.code, Some(0), "{}: {}", case.display(), outcome.stderr);
        if std::env::var_os("PLIMSOLL_BLESS").is_some() {
            std::fs::write(case.with_extension("plan"), &outcome.stdout).unwrap();
        }
        assert_eq!(outcome.stdout, std::fs::read_to_string(case.with_extension("plan")).unwrap(), "{}", case.display());
    }
}

#[test]
fn explain_gives_the_numbers() {
    let case = ["-f", "tests/cases/overhead/huge-pod-flat-percent.yaml", "--vm-memory-overhead-percent=0.075"];
    let pod = plimsoll(&[&["explain", "pod", "store-0"], &case[..]].concat(), "").stdout;
    for fact in [
        "closest is i3en.24xlarge",
        "18653Mi too much",
        "policy builtin:overhead",
        "718987Mi is allocatable",
        "DaemonSets take 360Mi",
    ] {
        assert!(pod.contains(fact), "{fact} is not in: {pod}");
    }
    let kind = plimsoll(&[&["explain", "type", "i3en.24xlarge"], &case[..]].concat(), "").stdout;
    assert!(["727449Mi", "8362Mi", "718987Mi", "maxPods is 737"].iter().all(|fact| kind.contains(fact)), "{kind}");
}
