use etl_fetch::names::{match_key, snake_case};

#[test]
fn created_names_are_snake_case() {
    for (name, snake) in [
        ("First Name", "first_name"),
        ("firstName", "first_name"),
        (" FIRST__NAME ", "first_name"),
        ("HTTPStatus", "http_status"),
        ("userIDs", "user_ids"),
        ("address2Line", "address2_line"),
        ("Owner's cost ($)", "owners_cost"),
        ("Gro\u{308}ße", "größe"),
        ("客户 名称", "客户_名称"),
        ("नाम", "नाम"),
        ("#", "number"),
        ("?", "unnamed"),
    ] {
        assert_eq!(snake_case(name), snake);
        assert_eq!(snake_case(snake), snake);
    }
    assert_eq!(snake_case(&"é".repeat(100)), "é".repeat(31));
}

#[test]
fn case_spacing_and_punctuation_do_not_count() {
    assert_eq!(["E-mail", "email", "e_mail", "E Mail "].map(match_key), ["email"; 4]);
    assert_eq!(match_key("cost $"), match_key("cost %"));
    assert_eq!(match_key("STRASSE"), match_key("Straße"));
    assert_ne!(match_key("a1"), match_key("a2"));
    let long = "How satisfied were you with the service that you received from us today?";
    assert_eq!(match_key(long), match_key(&snake_case(long)));
}
