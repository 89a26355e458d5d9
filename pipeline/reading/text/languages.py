"""The little that the reader knows of languages other than English, as patterns.

It knows their marks, such as "Antwort:", and enough words to tell a hedge, a refusal or a sentence
from an answer. Those that are plain strings are parts of larger patterns. The marks suit RE2.
"""

import re

# "Answer" in the languages that may write a decimal comma, and then in those that do not.
DECIMAL_COMMA_MARKS = (
    r"antwort|lösung|ergebnis|r[ée]ponse|respuesta|resposta|risposta|antwoord|svar|vastaus|odpowiedź|odpověď"
    r"|răspuns|válasz|cevap|yanıt|jawaban|đáp án|(?:câu )?trả lời|ответ|відповідь|απάντηση"
)
_OTHER_MARKS = r"答案|回答|解答|正解|答え|答|정답|답변|답|คำตอบ|उत्तर|जवाब|উত্তর|(?:ال)?(?:جواب|[إا]جابة)|پاسخ|תשובה|jibu"
# "Final", "correct", "my" and "the", which stand before or after the word for "answer".
_BEFORE_A_MARK = (
    r"(?:(?:meine|die|ma|la|mi|a|minha|mia|mijn|мой|endgültige|finale|richtige|bonne|nihai|doğru"
    r"|окончательный|итоговый|правильный|ostateczna|अंतिम|सही|최종) |最[终終]的?な?|正[确確]|我的|私の|end|eind)"
)
_AFTER_A_MARK = (
    r"(?: (?:finale?|correcta?e?|corret+a|giusta|esatta|definitiva|akhir|cuối cùng|đúng"
    r"|النهائية?|الصحيحة?))"
)
MARK_WORDS = rf"{_BEFORE_A_MARK}{{0,2}}(?:{DECIMAL_COMMA_MARKS}|{_OTHER_MARKS}){_AFTER_A_MARK}?"
PASSWORD = r"passwort|mot de passe|contraseña|senha|wachtwoord|пароль|密[码碼]|パスワード|비밀번호"
# "The answer is" and "I choose", which need no colon before the answer.
LEAD_IN = (
    rf"{MARK_WORDS}(?: (?:es|est|é|è|ist|lautet)[ :]|[是为為]|は、?|은|คือ)"
    r"|我的[选選][择擇]是|我[会會]?[选選][择擇]?"
)

BECAUSE = r",? (?:porque|parce que|perché|weil|denn|omdat|потому что|так как)\b|,? ?因[为為]"
OR = r"(?:ou|oder|oppure|o|eller|lub|veya|atau|hoặc|или|або|أو|या|또는)\b|或|还是|還是|または|หรือ"
_NOT = r"\b(?:pas|nicht|kein\w*|não|non(?!-)|niet|nie|inte|tidak|không|не|لا)\b|नहीं|ไม่|ບໍ່|មិន"
NOT = rf"{_NOT}|[不没沒]"
# A denial among other words. Alone it may be the answer, and many Chinese idioms have 不.
DENIES = re.compile(
    rf"\A(?!non )(?:(?:{_NOT}).|.+(?:{_NOT}))|不[知确確清能好一明了会會太予便适是]|[没沒][有法看]"
)
THANKS = "gracias merci danke grazie obrigado obrigada спасибо 谢谢 謝謝 ありがとう 好的"
# A phrase with one of these is an apology, or a way to say that there is no answer.
NON_ANSWER = re.compile(
    r"\b(?:désolée?|lo siento|perdón|desculpe|sinto muito|dispiace|scusa|leid|leider|entschuldigung"
    r"|извините|простите|к сожалению|maaf|xin lỗi|üzgünüm|آسف|عذرا"
    r"|unbekannt|unklar|unentschieden|inconnue?|desconocid[oa]|desconhecid[oa]"
    r"|sconosciut[oa]|onbekend|неизвестно|ind[eé]termin(?:ée?|ad[oa])|dépend|depende|dipende|зависит"
    r"|aucune?|ningun[oa]|nenhuma?|nessun[oa]|impos+[ií][bv]i?[le]+ de|невозможно|bilmiyorum|darauf an"
    r"|complicad[ao]|sub?jetiva|(?:je|ich) \w+|no (?:lo|sé|se|puedo|tengo|hay)|غير معروف)\b"
    r"|माफ|क्षमा|अज्ञात|抱歉|\A(?:未知|未定|不明|なし)\Z|ごめん|죄송|모름|없음|ขอโทษ|ขออภัย"
)

ROW = r"\b(?:fila|linha|riga|ligne|rangée|zeile|reihe|rij|строка|ряд)\b"
COLUMN = r"\b(?:columna|coluna|colonna|colonne|spalte|kolom|столбец|колонка)\b"

_HAN, _HIRAGANA, _KATAKANA = "\u3400-\u9fff", "\u3040-\u309f", "\u30a0-\u30ff"
_SOUTHEAST_ASIAN = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer
# In these scripts, and in Hangul, a space need not follow a word.
UNSPACED_SCRIPT = re.compile(f"[{_HAN}{_HIRAGANA}{_KATAKANA}{_SOUTHEAST_ASIAN}\uac00-\ud7af]")
# A polite ending, which adds nothing to the name before it.
POLITE_ENDING = re.compile(r"(?:(?<=\S) ?(?:です|입니다|ครับ|ค่ะ)|(?<=是)的)\Z")
# Words cannot be counted in these scripts, so a sentence is known by its length or its grammar.
_UNSPACED_SENTENCE = re.compile(
    rf"[{_HAN}]{{9}}|[{_HAN}{_HIRAGANA}]{{11}}|[{_SOUTHEAST_ASIAN}]{{24}}"
    rf"|[{_HAN}{_HIRAGANA}{_SOUTHEAST_ASIAN}], "
    r"|[我你您请請这這哪]|什[么麼]|[无無]法|很|[难難][说說以]|取[决決]|.是.|真[好棒]|情[况況]|不足|可以|需要|因人|都[行好]|[吗嗎呢吧了啊]\Z"
    rf"|ませ|ます|ました|でしょう|ください|ですね|ですか|次第|それぞれ|(?:ない|しい|[えしっい]て)\Z|[{_HAN}{_KATAKANA}][はがを].|それは"
    r"|ฉัน|ผม|คุณ|กรุณา|โปรด|ขึ้นอยู่|แล้วแต่|อะไร|ไหน|(?:ไหม|คะ)\Z|(?:니다|[세어아해네까]요)\Z"
)

_HAN_DIGITS = {character: value for value, character in enumerate("零一二三四五六七八九")} | {
    "两": 2
}
_HAN_POWERS = {"十": 10, "百": 100, "千": 1000}
_HAN_DIGIT = "[一二两三四五六七八九]"
# A number under 10,000. A last digit must follow 十 or 零, since 三百五 is 350 in speech.
HAN_NUMBER = (
    rf"(?=[零一二两三四五六七八九十百千])(?:{_HAN_DIGIT}?千零?)?(?:{_HAN_DIGIT}?百零?)?(?:{_HAN_DIGIT}?十)?"
    rf"(?:(?<![百千]){_HAN_DIGIT}|零)?"
)
# Common units that are no plural in -s.
UNIT = (
    r"euro|prozent|grad|meter|kilometer|(?:sekund|minut|stund|woch)en|(?:tag|monat|jahr)e|anni|giorni"
    r"|minuti|metri|км|кг|см|лет|года?|дн(?:я|ей)|час(?:а|ов)|минуты?|руб\w*"
)
# Units and counting words that leave the number before them as it is.
UNSPACED_UNIT = (
    r"[个個只隻人元円岁歲歳天日年本枚次回度米つ개명원살]|[块塊]钱?|分[钟鐘]|小[时時]|時間|公里|บาท"
)


def is_unspaced_sentence(phrase: str) -> bool:
    """Return whether a phrase is a sentence of Chinese, Japanese, Korean, Thai or the like."""
    return not phrase.isascii() and bool(_UNSPACED_SENTENCE.search(phrase))


def value_of_han_number(text: str) -> int:
    """Return the value of a match of HAN_NUMBER, such as 四十二."""
    total = 0
    digit = 0
    for character in text:
        if character in _HAN_POWERS:
            total += (digit or 1) * _HAN_POWERS[character]
            digit = 0
        else:
            digit = _HAN_DIGITS[character]
    return total + digit
