import pyarrow as pa
import pytest

from longeval_cli.selection.personal_data import personal

PERSONAL = """
jane.doe@example.org
write to ＪＡＮＥ＠example.org now
jane [at] example.org
jane at example dot com
+44 20 7946 0958
+4915112345678
(202) 555-0143
who is 202-555-0143
020 7946 0958
01 23 45 67 89
030 1234567
07700900123
phone 2025550143
4111 1111 1111 1111
card 4111111111111111 expired
3782-822463-10005
DE89 3704 0044 0532 0130 00 transfer
gb82west12345698765432
078-05-1120
192.0.2.17
ping 2001:db8::1
password: swordfish
PWD=swordfish
my password is swordfish
https://me:swordfish@intranet
api_key=abcdef
AKIAIOSFODNN7EXAMPLE
jane.doe @ example.org
ssn 123 45 6789
my phone is 4155552671
4155552672
(415)5552671
13812345678
138 1234 5678
8613812345678
09012345678
0812345678
电话+8613812345678
电话62751234
๐๘๑๒๓๔๕๖๗๘
０９０ー１２３４ー５６７８
192。168。13。77
张三@example.org
密码是swordfish
wifi密码12345678
パスワード：swordfish
รหัสผ่านคือswordfish
"""
HARMLESS = """
10.1000/182
https://doi.org/10.1016/j.cell.2020.02.052
doi 10.1109/5.771073
10.1145/3477495.3531737
978-0-306-40615-7
9780306406157
ISBN 0-306-40615-2
0-306-40615-2
issn 0378-5955
0000-0002-1825-0097
elections 2016 2020 2024
1939-1945
01.03.2025
2025-03-01
rtx 4090 24gb
4006381333931
part 12345-678-90
ISO 9001:2015
arxiv 2511.03620
python 3.11.7
version 1.2.3.4
std::vector
ndcg@10
c++ 20
password reset
secret: the movie
covid-19 in 2020
John 3:16
10:30:15
7111213823
036000291452
pmid 32015507
sku 4155552672
part number 4155552672
1735689600
W2741809807
破冰游戏
密码学 2020
忘记密码怎么办
"""


@pytest.mark.parametrize("frame", ["{}", "查询{}余额", "これは{}です", "ค้นหา{}ครับ"])
@pytest.mark.parametrize(
    ("texts", "expected"), [(PERSONAL, True), (HARMLESS, False)], ids=["personal", "harmless"]
)
def test_what_counts_as_personal(texts, expected, frame):
    queries = [*map(frame.format, texts.strip().splitlines())]
    flags = personal(pa.array(queries))
    assert [query for query, flag in zip(queries, flags, strict=True) if flag != expected] == []
